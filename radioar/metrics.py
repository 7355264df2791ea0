"""Scores radio maps the way the RadioMapSeer literature does. Needs no torch."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from radioar.errors import InputError
from radioar.units import Floats, Units

FLOOR = 0.2  # the level of the noise floor, -127 dB
_WINDOW = 7


@dataclass(frozen=True)
class Scores:
    """Over whole maps, buildings included. All but SSIM pool the pixels of every map."""

    maps: int
    nmse: float
    rmse: float
    ssim: float
    psnr_db: float
    rmse_db: float
    mae_db: float

    def __str__(self) -> str:
        return (
            f"NMSE {self.nmse:.4f}  RMSE {self.rmse:.4f}  SSIM {self.ssim:.4f}  "
            f"PSNR {self.psnr_db:.2f} dB  "
            f"error {self.rmse_db:.2f} dB RMS, {self.mae_db:.2f} dB mean"
        )


def floored(levels: Floats) -> Floats:
    """RadioUNet's scale, on which the noise floor and all below it are 0."""
    return (np.maximum(levels, FLOOR) - FLOOR) / (1 - FLOOR)


def ssim(truth: Floats, estimate: Floats) -> float:
    """Mean structural similarity over uniform 7 x 7 windows, for a data range of 1."""
    a, b = truth.astype(np.float64), estimate.astype(np.float64)
    mean_a, mean_b, squares, product = map(_window_means, (a, b, a * a + b * b, a * b))
    unbiased, mean_squares = _WINDOW**2 / (_WINDOW**2 - 1), mean_a**2 + mean_b**2
    brightness = (2 * mean_a * mean_b + 0.01**2) / (mean_squares + 0.01**2)
    structure = (2 * unbiased * (product - mean_a * mean_b) + 0.03**2) / (
        unbiased * (squares - mean_squares) + 0.03**2
    )
    return float((brightness * structure).mean())


def _window_means(plane: NDArray[np.float64]) -> NDArray[np.float64]:
    for _ in range(2):
        sums = np.pad(plane, ((1, 0), (0, 0))).cumsum(axis=0)
        plane = ((sums[_WINDOW:] - sums[:-_WINDOW]) / _WINDOW).T
    return plane


def score(pairs: Iterable[tuple[Floats, Floats]], units: Units) -> dict[str, Scores]:
    """The "raw" and "floored" scores of (truth, estimate) maps of levels, taken one at a time."""
    totals, count = np.zeros((2, 4)), 0
    for pair in pairs:
        for total, (truth, estimate) in zip(totals, (pair, map(floored, pair)), strict=True):
            error = (estimate - truth).astype(np.float64)
            means = [
                np.mean(part) for part in (error**2, abs(error), truth.astype(np.float64) ** 2)
            ]
            total += np.array([*means, ssim(truth, estimate)])
        count += 1
    if not count:
        raise InputError("There are no maps to score. Check --split and --method.")
    spans = {"raw": units.span_db, "floored": units.span_db * (1 - FLOOR)}
    return {
        name: Scores(
            maps=count,
            nmse=mse / max(energy, 1e-30),
            rmse=math.sqrt(mse),
            ssim=similarity,
            psnr_db=-10 * math.log10(max(mse, 1e-30)),
            rmse_db=math.sqrt(mse) * span,
            mae_db=mae * span,
        )
        for (name, span), (mse, mae, energy, similarity) in zip(
            spans.items(), (totals / count).tolist(), strict=True
        )
    }


def rms_db(expected_db: Floats, actual_db: Floats) -> float:
    """The worst RMS difference over any one of [..., H, W] maps; infinite if any is not finite."""
    worst = float(np.sqrt(np.mean(np.square(actual_db - expected_db), axis=(-2, -1))).max())
    return worst if math.isfinite(worst) else math.inf
