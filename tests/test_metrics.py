import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import metrics as oracle

from radioar import Units
from radioar.metrics import score


@given(st.integers(0, 999), st.integers(7, 40), st.integers(7, 40), st.floats(0.01, 0.5))
def test_scores_agree_with_scikit_image(seed, height, width, noise):
    rng = np.random.default_rng(seed)
    truth = rng.random((2, height, width))
    estimate = (truth + noise * rng.normal(size=truth.shape)).clip(0, 1)
    scores = score(zip(truth, estimate, strict=True), Units())
    floored = [(levels.clip(0.2) - 0.2) / 0.8 for levels in (truth, estimate)]
    for ours, (a, b), span in (
        (scores["raw"], (truth, estimate), 99.16),
        (scores["floored"], floored, 79.328),
    ):
        similarity = [oracle.structural_similarity(a[i], b[i], data_range=1) for i in (0, 1)]
        assert ours.ssim == pytest.approx(np.mean(similarity), abs=1e-6)
        assert ours.rmse**2 == pytest.approx(oracle.mean_squared_error(a, b))
        assert ours.nmse == pytest.approx(oracle.normalized_root_mse(a, b) ** 2)
        assert ours.psnr_db == pytest.approx(oracle.peak_signal_noise_ratio(a, b, data_range=1))
        assert ours.mae_db == pytest.approx(span * abs(a - b).mean())


@pytest.mark.parametrize(("grey", "gain_db"), [(0, -147), (51, -127.17), (255, -47.84)])
def test_grey_levels_and_db_both_ways(grey, gain_db):
    assert Units().to_db(grey / 255) == pytest.approx(gain_db, abs=0.005)
    assert Units().to_grey(np.array([gain_db]))[0] == grey
