"""Calibration on arrays: soft labels, the rank push, calibrators, ACE, conformal sets and abstention thresholds."""

from typing import TYPE_CHECKING

from rapcal_hf.calibration.binning import bin_accuracy_labels
from rapcal_hf.calibration.rank_push import rank_push_labels
from rapcal_hf.core.lazy import lazy_imports

if TYPE_CHECKING:
    from rapcal_hf.calibration.abstention import CertifiedThreshold, certify_threshold
    from rapcal_hf.calibration.ace import AdaptiveCalibratorEnsemble
    from rapcal_hf.calibration.base import Calibrator
    from rapcal_hf.calibration.conformal import conformal_sets
    from rapcal_hf.calibration.scaling import TemperatureScaling, VectorScaling
    from rapcal_hf.calibration.storage import load_calibrator
    from rapcal_hf.calibration.top_label import IsotonicCalibration, PlattScaling, SplineCalibration

__all__ = [
    "AdaptiveCalibratorEnsemble",
    "Calibrator",
    "CertifiedThreshold",
    "IsotonicCalibration",
    "PlattScaling",
    "SplineCalibration",
    "TemperatureScaling",
    "VectorScaling",
    "bin_accuracy_labels",
    "certify_threshold",
    "conformal_sets",
    "load_calibrator",
    "rank_push_labels",
]

# These load scikit-learn, SciPy or MAPIE, which the light commands never need.
__getattr__ = lazy_imports(__name__)
