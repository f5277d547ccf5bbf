"""Reading a saved calibrator: versioned JSON, so loading one runs no code from the file."""

import json
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rapcal_hf.calibration.ace import AdaptiveCalibratorEnsemble
from rapcal_hf.calibration.base import FORMAT_VERSION, Calibrator
from rapcal_hf.calibration.scaling import TemperatureScaling, VectorScaling
from rapcal_hf.calibration.top_label import IsotonicCalibration, PlattScaling, SplineCalibration
from rapcal_hf.errors import InputError

_BUILT_IN: tuple[type[Calibrator], ...] = (
    TemperatureScaling,
    VectorScaling,
    SplineCalibration,
    PlattScaling,
    IsotonicCalibration,
    AdaptiveCalibratorEnsemble,
)
CALIBRATORS = {cls._kind: cls for cls in _BUILT_IN}


def restored_calibrator(record: Mapping[str, Any]) -> Calibrator:
    """The inverse of `stored_calibrator`."""

    def restore(value: object, as_sequence: Callable[[list[object]], object]) -> object:
        if isinstance(value, dict):
            return restored_calibrator(value)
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


def load_calibrator(path: str | os.PathLike[str]) -> Calibrator:
    """Read a file that a calibrator's `save` wrote.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     PlattScaling().fit([0.2, 0.4, 0.6, 0.8], [0, 1, 0, 1]).save(f"{folder}/platt.json")
    ...     load_calibrator(f"{folder}/platt.json")
    PlattScaling()
    """
    content = Path(path).read_bytes()
    try:
        record = json.loads(content, parse_float=_finite, parse_constant=_finite)
        if record["format_version"] <= FORMAT_VERSION:
            calibrator = restored_calibrator(record)
            # A trial prediction reveals a damaged file now instead of in use.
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
