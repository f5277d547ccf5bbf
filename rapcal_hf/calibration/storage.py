"""Calibrators as versioned JSON. Loading one runs no code from the file."""

import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from rapcal_hf._atomic import atomic_file
from rapcal_hf.calibration.ace import AdaptiveCalibratorEnsemble
from rapcal_hf.calibration.base import Calibrator
from rapcal_hf.calibration.scaling import TemperatureScaling, VectorScaling
from rapcal_hf.calibration.top_label import IsotonicCalibration, PlattScaling, SplineCalibration
from rapcal_hf.errors import InputError

__all__ = ["load_calibrator"]

FORMAT_VERSION = 1
# Saved files and recipes hold these names, so they never change.
CALIBRATORS: dict[str, type[Calibrator]] = {
    "temperature": TemperatureScaling,
    "vector": VectorScaling,
    "spline": SplineCalibration,
    "platt": PlattScaling,
    "isotonic": IsotonicCalibration,
    "ace": AdaptiveCalibratorEnsemble,
}
_KINDS = {cls: kind for kind, cls in CALIBRATORS.items()}


def _encode(value: Any) -> Any:
    """Turn what `json` does not know into what it does."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if type(value) not in _KINDS:
        raise InputError(f"Only the built-in calibrators can be saved, found {type(value).__name__}.")
    record = {"kind": _KINDS[type(value)], "parameters": value.get_params(deep=False)}
    if hasattr(value, "n_logits_"):
        record["fitted"] = {name: getattr(value, name) for name in ("n_logits_", *value._fitted)}
    return record


def _decode(record: dict[str, Any]) -> Calibrator:
    def restore(value: Any, as_sequence: Any) -> Any:
        if isinstance(value, dict):
            return _decode(value)
        return as_sequence(value) if isinstance(value, list) else value

    parameters = {name: restore(value, tuple) for name, value in record["parameters"].items()}
    calibrator = CALIBRATORS[record["kind"]](**parameters)
    if "fitted" in record:
        for name in ("n_logits_", *calibrator._fitted):
            setattr(calibrator, name, restore(record["fitted"][name], np.array))
    return calibrator


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def save_calibrator(calibrator: Calibrator, path: str | os.PathLike[str]) -> None:
    """Write a fitted calibrator. A file that was there stays whole if the writing fails."""
    check_is_fitted(calibrator, "n_logits_")
    record = {"format_version": FORMAT_VERSION, **_encode(calibrator)}
    text = json.dumps(record, default=_encode, allow_nan=False, indent=1)
    with atomic_file(Path(path)) as temporary:
        temporary.write_text(text + "\n", encoding="utf-8")


def load_calibrator(path: str | os.PathLike[str]) -> Calibrator:
    """Read a file that a calibrator's `save` wrote."""
    content = Path(path).read_bytes()
    try:
        record = json.loads(content, parse_float=_finite, parse_constant=_finite)
        if record["format_version"] <= FORMAT_VERSION:
            calibrator = _decode(record)
            # One prediction shows damage now that would otherwise surface in use.
            n_logits = calibrator.n_logits_
            with np.errstate(divide="raise", invalid="raise"):
                calibrator.predict(np.ones((64, n_logits) if n_logits else 64))
            return calibrator
    except (ValueError, KeyError, TypeError, AttributeError, ArithmeticError) as error:
        raise InputError(
            f"{path} is damaged or is not a saved calibrator ({type(error).__name__}: {error}). "
            "Give the file that `save` wrote, or fit the calibrator again."
        ) from error
    raise InputError(
        f"{path} has format version {record['format_version']}, and this rapcal_hf reads up to "
        f"{FORMAT_VERSION}. Upgrade rapcal_hf."
    )
