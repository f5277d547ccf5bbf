"""Ridge logistic regression with an offset and soft targets, neither of which scikit-learn supports."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

_BLOCK_ROWS = 4096


def fit_logistic(
    design: Callable[[np.ndarray], np.ndarray],
    rows: np.ndarray,
    targets: np.ndarray,
    offset: np.ndarray,
    tolerance: float = 1e-13,
) -> np.ndarray:
    """Return the w that minimises the summed cross-entropy of sigmoid(offset + X w), plus |w|^2 / 2.

    The scale of a column sets how strongly it is regularised, and an intercept is a constant column.

    Args:
        design: Gives the rows of X at some positions. Many rows are fetched in blocks, so X can be on disk.
        rows: The positions to fit on.
        targets, offset: One value for every position, fitted on or not.
        tolerance: Stop when a step lowers the loss by less than this fraction of it.

    >>> ones, targets = np.ones((1000, 1)), np.full(1000, 0.8)
    >>> expit(fit_logistic(ones.__getitem__, np.arange(1000), targets, offset=np.zeros(1000))).round(2).tolist()
    [0.8]
    """
    pieces = np.array_split(rows, -(-len(rows) // _BLOCK_ROWS))
    only = np.asarray(design(rows), dtype=np.float64) if len(pieces) == 1 else None

    def blocks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for piece in pieces:
            yield piece, np.asarray(design(piece), dtype=np.float64) if only is None else only

    # Columns differ in scale by orders of magnitude; dividing by the curvature saves most iterations.
    step = 1 / np.sqrt(1 + sum(np.einsum("ij,ij->j", block, block) for _, block in blocks()) / 5)

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        weights = scaled * step
        value, gradient = weights @ weights / 2, weights.copy()
        for piece, block in blocks():
            logits = offset[piece] + block @ weights
            value += (np.logaddexp(0, logits) - targets[piece] * logits).sum()
            gradient += (expit(logits) - targets[piece]) @ block
        return value, gradient * step

    options = {"maxiter": 1000, "ftol": tolerance, "gtol": 1e-6}
    return minimize(objective, np.zeros_like(step), jac=True, method="L-BFGS-B", options=options).x * step
