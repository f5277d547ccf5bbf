"""The base class of calibrators, which takes confidences or logits, and its JSON form."""

import json
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import logit, softmax
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from rapcal_hf.core.checks import Floats, as_floats, as_vector, check_confidence, check_labels, require_each
from rapcal_hf.core.files import atomic_file
from rapcal_hf.errors import InputError

Classes = NDArray[np.intp]
FORMAT_VERSION = 1


def clipped_logit(confidence: Floats) -> Floats:
    """Return log(c / (1 - c)), kept finite at 0 and 1."""
    return logit(np.clip(confidence, 1e-6, 1 - 1e-6))


class Scores:
    """A model's validated outputs. A single confidence c is treated as two classes, wrong and correct.

    Attributes:
        values: The input: shape (n,) for confidences, (n, k) for logits.
        logits: Shape (n, k); (0, logit c) for confidences.
        answer: The class that the model chose; 1, "correct", for confidences.
        confidence: The model's own probability of that class.
    """

    def __init__(self, values: ArrayLike) -> None:
        self.values = as_floats(values, "the scores")
        if self.values.ndim == 1:
            self.confidence = check_confidence(self.values)
            self.logits = np.column_stack([np.zeros(len(self)), clipped_logit(self.confidence)])
            self.answer: Classes = np.ones(len(self), dtype=np.intp)
        elif self.values.ndim == 2 and self.values.shape[1] > 1:
            advice = "Give a masked class a large negative number instead."
            require_each(np.isfinite(self.values), self.values, "finite logits", advice)
            self.logits, self.answer = self.values, self.values.argmax(axis=1)
            self.confidence = self.of_answer(softmax(self.logits, axis=1))
        else:
            raise InputError(
                "Expected one confidence per answer, of shape (n,), or logits of two or more classes, of "
                f"shape (n, k); found shape {self.values.shape}. Flatten a single column with `ravel()`."
            )

    def __len__(self) -> int:
        return len(self.values)

    @property
    def n_logits(self) -> int:
        """The number of logits in a row of the input: 0 for confidences."""
        return 0 if self.values.ndim == 1 else self.values.shape[1]

    def of_answer(self, per_class: Floats) -> Floats:
        """Pick each row's value for the class that the model chose."""
        return per_class[np.arange(len(self)), self.answer]

    def true_classes(self, y: ArrayLike) -> Classes:
        """Check the labels that go with these scores."""
        if not self.n_logits:
            return check_labels(y, len(self)).astype(np.intp)
        classes = as_vector(y, "y")
        if len(classes) != len(self):
            raise InputError(f"Expected a class for each of the {len(self)} rows, found {len(classes)}.")
        expected = f"y to be a class from 0 to {self.n_logits - 1}"
        advice = "With logits, y is the column of the true class."
        require_each(np.isin(classes, np.arange(self.n_logits)), classes, expected, advice)
        return classes.astype(np.intp)


def _describe(n_logits: int) -> str:
    return f"logits of {n_logits} classes" if n_logits else "one confidence per answer"


class Calibrator(BaseEstimator, ABC):
    """Base of the calibrators. `X` is either of:

    - one confidence per answer, of shape (n,), with `y` true where the answer is correct;
    - a classifier's logits, of shape (n, k), with `y` the true class. The answer is the largest logit.

    Attributes:
        n_logits_: The k that `fit` saw, or 0 for confidences.
    """

    n_logits_: int
    # The name of a built-in calibrator. Saved files and recipes hold it, so it never changes.
    _kind: ClassVar[str]
    # The attributes that `fit` sets, besides `n_logits_`: with the parameters, all that `save` must keep.
    _fitted: ClassVar[tuple[str, ...]]

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit on labelled rows that the model itself was not trained on."""
        scores = Scores(X)
        classes = scores.true_classes(y)
        n_correct = int((classes == scores.answer).sum())
        if n_correct in (0, len(scores)):
            raise InputError(
                f"Expected both correct and wrong answers to calibrate on, found {n_correct} correct and "
                f"{len(scores) - n_correct} wrong. Label more rows."
            )
        if scores.n_logits and (scores.values >= 0).all() and np.allclose(scores.values.sum(axis=1), 1):
            raise InputError("Expected logits, found probabilities: every row adds up to 1. Pass np.log(X + 1e-12).")
        self._fit(scores, classes)
        self.n_logits_ = scores.n_logits
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Return the calibrated probability that each row's answer is correct, of shape (n,)."""
        scores = self._checked(X)
        return scores.of_answer(self._probabilities(scores))

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return a probability for each class, of shape (n, k); for confidences, (wrong, correct)."""
        return self._probabilities(self._checked(X))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted calibrator to a JSON file, which `load_calibrator` reads."""
        text = json.dumps({"format_version": FORMAT_VERSION, **stored_calibrator(self)}, indent=1)
        with atomic_file(Path(path)) as temporary:
            temporary.write_text(text + "\n", encoding="utf-8")

    def _checked(self, X: ArrayLike) -> Scores:
        check_is_fitted(self, "n_logits_")
        scores = Scores(X)
        if scores.n_logits != self.n_logits_:
            raise InputError(
                f"This calibrator was fitted on {_describe(self.n_logits_)}, but was given "
                f"{_describe(scores.n_logits)}. Pass the same kind of scores, or fit another."
            )
        return scores

    @abstractmethod
    def _fit(self, scores: Scores, classes: Classes) -> None:
        """Set the attributes named in `_fitted`."""

    @abstractmethod
    def _probabilities(self, scores: Scores) -> Floats:
        """Return the calibrated probability of each class."""


def stored_calibrator(calibrator: Calibrator) -> dict[str, object]:
    """A fitted calibrator as JSON values."""
    check_is_fitted(calibrator, "n_logits_")
    return json.loads(json.dumps(_record(calibrator), default=_encode, allow_nan=False))


def _record(calibrator: object) -> dict[str, object]:
    # A user's subclass inherits a kind, but would load as its parent.
    if not isinstance(calibrator, Calibrator) or "_kind" not in vars(type(calibrator)):
        raise InputError(f"Only the built-in calibrators can be saved, found {type(calibrator).__name__}.")
    record = {"kind": calibrator._kind, "parameters": calibrator.get_params(deep=False)}
    if hasattr(calibrator, "n_logits_"):
        record["fitted"] = {name: getattr(calibrator, name) for name in ("n_logits_", *calibrator._fitted)}
    return record


def _encode(value: object) -> object:
    """Convert arrays and nested calibrators for `json.dumps`."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else _record(value)
