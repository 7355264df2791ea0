"""What a model's pixels and levels mean in the physical world."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from radioar.errors import InputError

Floats = NDArray[np.floating[Any]]  # float32, which NumPy's annotations lose track of
Doubles = NDArray[np.float64]
Mask = NDArray[np.bool_]
Value = TypeVar("Value", float, Floats)

# RadioMapSeer's line-of-sight maps fall by 26 dB a decade from the top of the scale at 1 m.
LOS_DB_PER_DECADE = 26.0


@dataclass(frozen=True)
class Units:
    """The radio set-up that a model was trained for. The defaults are RadioMapSeer's."""

    min_gain_db: float = -147.0
    max_gain_db: float = -47.84
    metres_per_pixel: float = 1.0
    frequency_ghz: float = 5.9
    tx_height_m: float = 1.5
    rx_height_m: float = 1.5

    def __post_init__(self) -> None:
        if not all(
            type(value) in (int, float) and abs(value) < 1e6 for value in vars(self).values()
        ):
            raise InputError(f"Config: the units must be finite numbers, not {vars(self)}.")
        if min(self.span_db, self.metres_per_pixel, self.frequency_ghz) <= 0:
            raise InputError("Config: the span of gains, pixel size and frequency must be above 0.")

    @property
    def span_db(self) -> float:
        return self.max_gain_db - self.min_gain_db

    def to_db(self, level: Value) -> Value:
        """Path gain in dB for a level in 0..1."""
        return level * self.span_db + self.min_gain_db

    def to_level(self, gain_db: Value) -> Value:
        """The level for a path gain in dB; outside 0..1 where the gain is off the scale."""
        return (gain_db - self.min_gain_db) / self.span_db

    def to_grey(self, gain_db: Floats) -> NDArray[np.uint8]:
        """RadioMapSeer's 8-bit grey levels for path gains in dB."""
        grey: NDArray[np.uint8] = np.rint(255 * self.to_level(gain_db).clip(0, 1)).astype(np.uint8)
        return grey

    def __str__(self) -> str:
        return (
            f"{self.frequency_ghz:g} GHz, antennas at {self.tx_height_m:g} m and "
            f"{self.rx_height_m:g} m, {self.metres_per_pixel:g} m a pixel, "
            f"path gain {self.min_gain_db:g} to {self.max_gain_db:g} dB"
        )
