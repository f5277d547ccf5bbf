import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rapcal_hf.calibration import rank_push_labels
from rapcal_hf.calibration.rank_push import empirical_ranks, push_ranks
from rapcal_hf.errors import InputError

quick = settings(derandomize=True, deadline=None, max_examples=30, database=None)


def test_the_papers_equations_by_hand():
    # Ranks 5/8, 1/8, 7/8, 3/8 are pushed to 23/32, 1/32, 31/32, 9/32.
    labels = rank_push_labels([0.6, 0.2, 0.8, 0.4], alpha=2, lam=0.5)
    assert labels == pytest.approx([0.659375, 0.115625, 0.884375, 0.340625])


def test_the_defaults_are_the_papers():
    assert rank_push_labels([0.4, 0.6]) == pytest.approx([0.36 + 0.05 * 0.5**3.5, 0.64 - 0.05 * 0.5**3.5])


def test_ties_share_their_mean_rank():
    assert empirical_ranks([0.5, 0.1, 0.5, 0.9]).tolist() == [0.5, 0.125, 0.5, 0.875]


def test_the_pivot_by_hand():
    assert push_ranks([0.4, 0.8, 0.9], alpha=2, pivot=0.2) == pytest.approx([0.05, 0.2, 0.8])


def test_no_pivot_means_the_mean_confidence():
    assert rank_push_labels([0.1, 0.3], alpha=1, lam=0, pivot=None) == pytest.approx([0.0625, 0.1875])


@pytest.mark.parametrize("pivot", [0, 0.1, 0.5, 0.85, 1])
def test_pushed_ranks_average_the_pivot(pivot):
    assert rank_push_labels(np.linspace(0, 1, 5000), lam=0, pivot=pivot).mean() == pytest.approx(pivot, abs=1e-5)


@quick
@given(st.floats(1, 6))
def test_proposition_d3(alpha):
    r = np.linspace(0, 1, 101)
    h = push_ranks(r, alpha)
    assert h[[0, 50, 100]].tolist() == [0, 0.5, 1]
    assert h == pytest.approx(1 - h[::-1])
    assert (np.diff(h) > 0).all()
    assert (np.diff(h) <= alpha * np.diff(r) + 1e-12).all()
    assert (h[:50] <= r[:50] + 1e-12).all()
    assert (h[50:] >= r[50:] - 1e-12).all()
    one_sided_slopes = np.diff(push_ranks([0.5 - 1e-7, 0.5, 0.5 + 1e-7], alpha)) / 1e-7
    assert one_sided_slopes == pytest.approx([alpha, alpha], rel=1e-4)


@quick
@given(st.lists(st.floats(0, 1), max_size=20), st.floats(1, 50), st.floats(0, 1), st.floats(0, 1))
def test_labels_are_probabilities_in_the_order_of_the_confidences(confidence, alpha, lam, pivot):
    labels = rank_push_labels(confidence, alpha, lam, pivot)
    assert ((labels >= 0) & (labels <= 1)).all()
    assert (np.diff(labels[np.argsort(confidence)]) >= -1e-12).all()


@pytest.mark.parametrize("setting", [{"alpha": 0.6}, {"alpha": np.nan}, {"lam": 1.1}, {"pivot": -0.1}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        rank_push_labels([0.5], **setting)
