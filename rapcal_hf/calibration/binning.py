"""Equal-width bins, and the soft labels of RAPCal's E-step."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rapcal_hf.core.checks import Floats, check_confidence, check_count, check_labels


def bin_index(confidence: ArrayLike, n_bins: int = 10) -> NDArray[np.intp]:
    """Return each confidence's bin, from 0. Bin k is [k / n_bins, (k + 1) / n_bins); the last also holds 1.

    >>> bin_index([0.0, 0.3, 0.99, 1.0], 10).tolist()
    [0, 3, 9, 9]
    """
    check_count(n_bins, "n_bins")
    # Division gives the very float that the text "0.3" does. `linspace` and `floor(c * n_bins)` round
    # differently, and would put some scores that sit on an edge into the bin below.
    inner_edges = np.arange(1, n_bins) / n_bins
    return np.searchsorted(inner_edges, check_confidence(confidence), side="right")


def bin_accuracy_labels(confidence: ArrayLike, correct: ArrayLike, n_bins: int = 10) -> Floats:
    """Replace each 0/1 label by the accuracy of the rows in its confidence bin (RAPCal, Eq. 3.2).

    >>> bin_accuracy_labels([0.11, 0.19, 0.95], [0, 1, 1]).tolist()
    [0.5, 0.5, 1.0]
    """
    return bin_means(confidence, check_labels(correct, len(check_confidence(confidence))), n_bins)


def bin_means(confidence: ArrayLike, values: Floats, n_bins: int) -> Floats:
    """Replace each value, such as an inferred soft label, by the mean of those in its confidence bin."""
    bins = bin_index(confidence, n_bins)
    return np.bincount(bins, weights=values)[bins] / np.bincount(bins)[bins]
