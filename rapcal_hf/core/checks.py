"""Input checks shared by every function on arrays. Positions in the messages count from 0."""

from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rapcal_hf.errors import InputError

Floats = NDArray[np.float64]


def as_floats(values: ArrayLike, name: str) -> Floats:
    """Return a float64 array of any shape. A missing value becomes NaN, for the caller to report."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("complex numbers")
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        items = np.ravel(np.asarray(values, dtype=object))
        for position, item in enumerate(items):
            if not isinstance(item, Real | np.bool_):
                raise InputError(
                    f"Expected {name} to hold numbers, found {item!r:.60} at position {position}."
                ) from error
        raise InputError(f"Expected {name} to hold numbers: {error}.") from error


def as_vector(values: ArrayLike, name: str) -> Floats:
    """Return a one-dimensional float64 array."""
    array = as_floats(values, name)
    if array.ndim != 1:
        raise InputError(f"Expected {name} to be a flat list with one value a row, found shape {array.shape}.")
    return array


def require_each(valid: NDArray[np.bool_], array: Floats, expected: str, advice: str) -> None:
    """Raise an error that names the first value that is not valid."""
    if valid.all():
        return
    position = tuple(np.argwhere(~valid)[0])
    found = "a missing value" if np.isnan(array[position]) else repr(float(array[position]))
    raise InputError(f"Expected {expected}, found {found} at position {position[0]}. {advice}")


def check_confidence(values: ArrayLike, name: str = "confidence") -> Floats:
    """Return probabilities as a flat float64 array, which may be empty."""
    array = as_vector(values, name)
    advice = "Divide percentages by 100, and leave out rows that have no value."
    require_each((array >= 0) & (array <= 1), array, f"{name} between 0 and 1", advice)
    return array


def check_labels(values: ArrayLike, n: int) -> Floats:
    """Return `n` correctness labels as a float64 array of 0 and 1."""
    array = as_vector(values, "correct")
    if len(array) != n:
        raise InputError(f"Expected one label for each of the {n} scores, found {len(array)} labels.")
    advice = "Leave out unlabelled rows; soft labels and pseudo-labels cannot stand in for true ones."
    require_each((array == 0) | (array == 1), array, "correct to be true or false (1 or 0)", advice)
    return array


def check_count(value: int, name: str, least: int = 1) -> None:
    """Require a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise InputError(f"Expected {name} to be a whole number of at least {least}, found {value!r}.")


def check_fraction(value: float, name: str, *, ends: bool = True) -> None:
    """Require a number from 0 to 1; without `ends`, strictly between them."""
    if not isinstance(value, Real) or not (0 <= value <= 1 if ends else 0 < value < 1):
        span = "from 0 to 1" if ends else "strictly between 0 and 1"
        raise InputError(f"Expected {name} to be a fraction {span} (0.2 means 20%), found {value!r}.")
