import numpy as np
import pandas as pd
import pytest

from rapcal_hf.calibration import bin_accuracy_labels
from rapcal_hf.calibration.binning import bin_index
from rapcal_hf.errors import InputError


@pytest.mark.parametrize("n_bins", [1, 10, 25, 100])
def test_a_score_on_an_edge_opens_its_bin(n_bins):
    edges = np.array([float(f"{k / n_bins:.2f}") for k in range(n_bins)])
    assert bin_index(edges, n_bins).tolist() == list(range(n_bins))
    assert bin_index(np.nextafter(edges[1:], 0), n_bins).tolist() == list(range(n_bins - 1))
    assert bin_index([1.0], n_bins).tolist() == [n_bins - 1]


def test_each_row_gets_the_accuracy_of_its_bin():
    confidence = [0.95, 0.0, 0.31, 1.0, 0.3, 0.39, 0.29]
    labels = bin_accuracy_labels(confidence, [True, False, True, False, False, True, True])
    assert labels == pytest.approx([1 / 2, 0, 2 / 3, 1 / 2, 2 / 3, 2 / 3, 1])


def test_no_rows_give_no_labels():
    assert bin_accuracy_labels([], []).shape == (0,)


@pytest.mark.parametrize(
    ("confidence", "correct", "n_bins", "message"),
    [
        ([0.5, 85], [0, 1], 10, "found 85.0 at position 1"),
        ([0.5, None], [0, 1], 10, "missing value at position 1"),
        ([0.5, "high"], [0, 1], 10, "'high' at position 1"),
        ([[0.5, 0.5]], [0], 10, r"shape \(1, 2\)"),
        ([[0.5], [0.5, 0.5]], [0, 1], 10, "at position 0"),
        ([0.5, 0.5], [1, 0.7], 10, "found 0.7 at position 1"),
        ([0.5, 0.5], pd.array([True, None], dtype="boolean"), 10, "at position 1"),
        ([0.5, 0.5], [1], 10, "2 scores, found 1 labels"),
        ([0.5], [1], 0, "n_bins"),
        ([0.5], [1], 2.5, "n_bins"),
    ],
)
def test_bad_input_is_named(confidence, correct, n_bins, message):
    with pytest.raises(InputError, match=message):
        bin_accuracy_labels(confidence, correct, n_bins)
