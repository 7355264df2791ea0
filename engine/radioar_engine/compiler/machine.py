"""The processor that code is made for."""

import platform
import sys
from dataclasses import dataclass

from radioar.errors import BackendError

LINE = 64  # bytes in a cache line. A read may stray this far beyond either end of a buffer.


@dataclass(frozen=True)
class Machine:
    cpu: str  # LLVM's name for it
    features: frozenset[str]

    @property
    def lanes(self) -> int:
        """The 32-bit values in a vector."""
        return 16 if "avx512bw" in self.features else 8

    @property
    def registers(self) -> int:
        return 2 * self.lanes

    @property
    def vnni(self) -> bool:
        """Whether one instruction multiplies bytes and adds them up in 32 bits."""
        return "avx512vnni" in self.features or (self.lanes == 8 and "avxvnni" in self.features)

    @property
    def flags(self) -> str:
        return ",".join(f"+{feature}" for feature in sorted(self.features))


def host() -> Machine:
    unfit = BackendError(
        "The llvm back end needs Linux on an x86-64 processor with AVX2. Use --backend auto."
    )
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise unfit
    import llvmlite.binding as llvm

    features = frozenset(name for name, on in llvm.get_host_cpu_features().items() if on)
    if not {"avx2", "fma"} <= features:
        raise unfit
    llvm.check_jit_execution()
    return Machine(llvm.get_host_cpu_name(), features)
