import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rapcal_hf.calibration.accuracy_estimate import atc_accuracy, atc_threshold, recentre


def test_atc_returns_the_sources_own_accuracy_and_follows_a_shift():
    source = [0.1, 0.2, 0.4, 0.9]
    threshold = atc_threshold(source, 0.25)
    assert threshold == pytest.approx(0.65)
    assert atc_accuracy(source, threshold) == 0.25
    assert atc_accuracy([0.7, 0.8, 0.5, 0.1], 0.5) == 0.625


def test_recentring_multiplies_all_odds_by_one_factor():
    # Odds of 1/4 and 1 become 1 and 4.
    assert recentre([0.2, 0.5], 0.65) == pytest.approx([0.5, 0.8])


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=20), st.floats(0, 1))
def test_recentring_reaches_the_mean_and_keeps_the_order(confidence, mean):
    moved = recentre(sorted(confidence), mean)
    assert moved.mean() == pytest.approx(mean, abs=2e-6)
    assert (np.diff(moved) >= 0).all()
