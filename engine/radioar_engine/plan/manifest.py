"""What a plan's manifest holds, as types that are checked on reading."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, is_dataclass
from types import UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin

FORMAT = 2  # format 1 is the same, but for having no llvm variants
MAGIC = b"RADIOAR\0"
HEADER = struct.Struct("<8sIQQ32s")  # magic, format, and the manifest's offset, size and SHA-256
WEIGHTS = "weights.bin"  # the name by which graphs refer to the plan file itself

Dtype = Literal["uint8", "int32", "float16", "float32"]
Precision = Literal["fp32", "fp16", "int8"]
Runtime = Literal["tensorrt", "llvm", "onnxruntime", "torch"]
DeviceKind = Literal["cpu", "cuda"]

# dB RMS over a map, against PyTorch in FP32.
TOLERANCE_DB: dict[Precision, float] = {"fp32": 0.01, "fp16": 0.1, "int8": 0.5}


@dataclass(frozen=True)
class Blob:
    offset: int
    size: int
    sha256: str


@dataclass(frozen=True)
class Spec:
    dtype: Dtype
    shape: list[int | str]  # a name stands for a size that varies


@dataclass(frozen=True)
class Array:
    spec: Spec
    blob: Blob


@dataclass(frozen=True)
class Graph:
    inputs: dict[str, Spec]
    outputs: dict[str, Spec]
    onnx: Blob | None = None  # the torch back end runs modules instead
    weights: list[Blob] = field(default_factory=list)


@dataclass(frozen=True)
class Variant:
    """The model in one precision, for one runtime and kind of device."""

    name: str
    runtime: Runtime
    device: DeviceKind
    precision: Precision
    graphs: dict[str, Graph]
    arrays: dict[str, Array]  # what varies by scale, and for torch the weights
    tolerance_db: float
    error_db: float | None = None  # measured at export; None if it could not run there

    @property
    def within_budget(self) -> bool:
        return self.error_db is None or self.error_db <= self.tolerance_db


@dataclass(frozen=True)
class Reference:
    """A generated scene, and PyTorch's FP32 answer to it."""

    buildings: Array
    x: int
    y: int
    gain_db: Array


@dataclass(frozen=True)
class Target:
    """What a build is tied to."""

    runtime: Runtime
    library: str  # name and version
    platform: str
    device: str

    def __str__(self) -> str:
        return f"{self.library} on {self.device} ({self.platform})"


@dataclass(frozen=True)
class Build:
    """One variant as built for a target: its TensorRT engines, if any, and its time there."""

    variant: str
    target: Target
    engines: dict[str, Blob] = field(default_factory=dict)
    max_batch: int = 1
    latency_ms: float | None = None
    error_db: float | None = None


@dataclass(frozen=True)
class Manifest:
    config: dict[str, Any]
    trained: bool
    parameters: int
    references: list[Reference]
    variants: list[Variant]  # preferred first, until a build has timed them
    builds: list[Build] = field(default_factory=list)


def blobs(value: object) -> Iterator[Blob]:
    """Every blob that a part of a manifest refers to."""
    if isinstance(value, Blob):
        yield value
    elif is_dataclass(value):
        yield from blobs(vars(value))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from blobs(item)


Record = TypeVar("Record")


def parse(kind: type[Record], value: object) -> Record:
    """JSON's types -> a dataclass. Raises ValueError where they do not match its annotations."""
    record: Record = _parse(kind, value, kind.__name__.lower())
    return record


def _parse(kind: Any, value: Any, name: str) -> Any:
    origin, args = get_origin(kind), get_args(kind)
    if origin is UnionType:
        plain = type(value) in args
        return _parse(type(value) if plain else args[0], value, name)
    if origin is list and isinstance(value, list):
        return [_parse(args[0], item, name) for item in value]
    if origin is dict and isinstance(value, dict):
        return {key: _parse(args[1], item, key) for key, item in value.items()}
    if is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        return kind(**{f.name: _parse(f.type, value.get(f.name), f.name) for f in fields(kind)})
    if kind in (int, float):
        if type(value) in (int, kind) and 0 <= value < 2**63:
            return value
    elif kind is Any or type(value) is kind or (origin is Literal and value in args):
        return value
    raise ValueError(f"{name} cannot be {value!r:.40}")
