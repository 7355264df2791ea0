"""The weights of Winograd's F(2,3). Calibration rounds kernels so that these fit in bytes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FEWEST_CHANNELS = 16  # below that, its additions cost more than it saves


def transform(kernels: NDArray[Any]) -> NDArray[Any]:
    """[O,I,3,W] kernels -> [4,O,I,W]. The middle two are left doubled, so that they stay whole."""
    top, middle, bottom = np.moveaxis(kernels, 2, 0)
    return np.stack([top, top + middle + bottom, top - middle + bottom, bottom])


def pair_sums(transformed: NDArray[Any]) -> NDArray[Any]:
    """The sum over each two input channels, whose products a CPU without VNNI adds in 16 bits."""
    return np.add.reduceat(transformed, range(0, transformed.shape[2], 2), axis=2)
