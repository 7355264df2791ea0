"""Training examples in an order that depends only on the seed, so that a run resumes exactly."""

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from radioar.dataset import Maps, Sample
from radioar.errors import InputError
from radioar.layouts import place_transmitter, to_condition


def to_tensors(sample: Sample, size: int) -> tuple[Tensor, Tensor]:
    """The [2,H,W] condition and [1,H,W] levels."""
    if sample.levels.shape != (size, size):
        raise InputError(
            f"Map {sample.city}_{sample.site} is {sample.levels.shape}, and the model takes "
            f"({size}, {size}). Set image_size in the config."
        )
    condition = to_condition(sample.buildings, sample.tx)
    return torch.from_numpy(condition), torch.from_numpy(sample.levels)[None]


class Examples(Dataset[tuple[Tensor, Tensor, bool]]):
    """The n-th example of an endless run: condition, levels, and if a teacher must label it."""

    def __init__(self, maps: Maps, size: int, seed: int, *, taught: bool) -> None:
        self._maps, self._size, self._seed, self._taught = maps, size, seed, taught
        self._epoch, self._order = -1, np.empty(0, int)

    def __getitem__(self, n: int) -> tuple[Tensor, Tensor, bool]:
        epoch, place = divmod(n, len(self._maps))
        if epoch != self._epoch:
            self._order = np.random.default_rng([self._seed, epoch]).permutation(len(self._maps))
            self._epoch = epoch
        index = int(self._order[place])
        sample, unlabelled = self._maps[index], self._taught and n % 2 == 1
        if unlabelled:  # a teacher can label any transmitter, not just the data set's few
            rng = np.random.default_rng([self._seed, n, 1])
            sample = sample._replace(tx=place_transmitter(sample.buildings, rng))
        condition, levels = to_tensors(sample, self._size)
        if (epoch + index) % 2:  # the one mirror that keeps RadioMapSeer's wall offset
            condition, levels = condition.flip(1, 2).mT, levels.flip(1, 2).mT
        return condition, levels, unlabelled
