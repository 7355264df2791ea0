"""Makes a graph's tensors a program: a kernel for each stored one, and a place for each buffer."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm

from radioar_engine.compiler import kernels, nests
from radioar_engine.compiler.buffers import Buffer
from radioar_engine.compiler.driver import DRIVER
from radioar_engine.compiler.kernels import Kernel
from radioar_engine.compiler.machine import LINE, Machine
from radioar_engine.compiler.program import Place, Program, Step, target_machine
from radioar_engine.compiler.tensors import Tensor, to_store


class _Memory:
    """Gives each buffer a place. One that has been read for the last time passes its own on."""

    def __init__(self) -> None:
        self.constants, self.arena, self.fills = bytearray(), 0, list[tuple[int, int, int]]()
        self._places: dict[Buffer, Place] = {}
        self._spare: dict[Any, list[Place]] = defaultdict(list)

    def place(self, buffer: Buffer) -> Place:
        if buffer not in self._places:
            self._places[buffer] = self._find(buffer)
        return self._places[buffer]

    def _find(self, buffer: Buffer) -> Place:
        if buffer.port:
            return f"port:{buffer.port}", 0
        if buffer.in_plan is not None:
            return "plan", buffer.in_plan
        if buffer.content:
            offset = len(self.constants)
            self.constants += buffer.content().tobytes() + bytes(-buffer.nbytes % LINE)
            return "constants", offset
        if spare := self._spare[_sort(buffer)]:
            return spare.pop()
        offset, self.arena = self.arena, self.arena + buffer.nbytes + -buffer.nbytes % LINE
        if buffer.fill:
            self.fills.append((offset, buffer.nbytes, buffer.fill))
        return "arena", offset

    def release(self, buffer: Buffer) -> None:
        if (place := self._places[buffer])[0] == "arena":
            self._spare[_sort(buffer)].append(place)


def _sort(buffer: Buffer) -> Any:
    """A halo is filled only once, so it can pass only to a buffer that has the very same."""
    layout = (*buffer.shape, *buffer.strides, buffer.dtype, buffer.halo, buffer.fill)
    return (buffer.nbytes, layout if buffer.halo else None)


def build(outputs: Sequence[Tensor], machine: Machine) -> Program:
    made: dict[Any, tuple[Kernel, str, int, int]] = {}
    calls = []
    for tensor in to_store(outputs):
        sketch, order = nests.sketch(tensor, machine)
        buffers = kernels.buffers_of(sketch)
        # Layers that differ only in their buffers share one kernel.
        key = kernels.write(sketch, order, buffers)
        if key not in made:
            nest = nests.finish(sketch, order)
            kernel = kernels.write(nest, nest.order, buffers)
            made[key] = kernel, f"kernel{len(made)}", nest.chunks, nest.pieces
        tensor.buffer = sketch.buffer
        calls.append((made[key], buffers))

    memory, steps = _Memory(), []
    last = {buffer: i for i, (_, buffers) in enumerate(calls) for buffer in buffers}
    for i, ((_, name, chunks, pieces), buffers) in enumerate(calls):
        steps.append(Step(name, chunks, pieces, list(map(memory.place, buffers))))
        for buffer in buffers:
            if last[buffer] == i:
                memory.release(buffer)
    code = _assemble({name: kernel for kernel, name, _, _ in made.values()}, machine)
    scratch = max(kernel.scratch for kernel, *_ in made.values())
    return Program(code, bytes(memory.constants), steps, memory.arena, memory.fills, scratch)


def _assemble(functions: dict[str, Kernel], machine: Machine) -> bytes:
    declarations = sorted(frozenset().union(*(each.declarations for each in functions.values())))
    definitions = [
        f"define void @{name}{kernels.PARAMETERS} nounwind {{\n{kernel.body}\n}}"
        for name, kernel in functions.items()
    ]
    text = "\n".join([*declarations, *definitions, DRIVER])
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
        return target_machine(machine).emit_object(module)
