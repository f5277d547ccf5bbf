import json
from pathlib import Path

import numpy as np
import pytest

from rapcal_hf.calibration import AdaptiveCalibratorEnsemble, PlattScaling, load_calibrator
from rapcal_hf.calibration.storage import CALIBRATORS
from rapcal_hf.errors import InputError

# Every release must read these files as they are.
SAVED = Path(__file__).parent / "saved_v1"
PLAIN = ["temperature", "vector", "spline", "platt", "isotonic"]


@pytest.mark.parametrize("kind", PLAIN)
@pytest.mark.parametrize("with_ace", [False, True])
@pytest.mark.parametrize("shape", [(100,), (100, 3)])
def test_a_loaded_calibrator_predicts_exactly_the_same(tmp_path, kind, with_ace, shape):
    rng = np.random.default_rng(0)
    X, target = rng.random((2, *shape))
    calibrator = CALIBRATORS[kind]()
    if with_ace:
        calibrator = AdaptiveCalibratorEnsemble(calibrator, random_state=np.int64(1))
    calibrator.fit(X, rng.integers(2, size=100)).save(tmp_path / "saved.json")
    loaded = load_calibrator(tmp_path / "saved.json")
    assert type(loaded) is type(calibrator)
    assert np.array_equal(loaded.predict_proba(target), calibrator.predict_proba(target))


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("temperature", 3 / 4),
        ("vector", 18 / 19),
        ("spline", 0.8),
        ("platt", 3 / 4),
        ("isotonic", 0.875),
        ("ace", 1 / 4 + 1 / 22),
    ],
)
def test_files_of_format_1_still_load(kind, expected):
    assert load_calibrator(SAVED / f"{kind}.json").predict([0.9]) == pytest.approx([expected])


def test_a_stored_ensemble_keeps_the_papers_form_when_it_adapts_again():
    assert load_calibrator(SAVED / "ace.json").adapt([0.9] * 50).predict([0.9]) == pytest.approx([3 / 4 - 1 / 22])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "Upgrade"),
        ({"kind": "beta"}, "damaged"),
        ({"fitted": {"n_logits_": 0}}, "temperature_"),
        ({"fitted": {"n_logits_": 0, "temperature_": float("nan")}}, "not a finite number"),
        ({"fitted": {"n_logits_": 0, "temperature_": 0}}, "damaged"),
        ({"fitted": {"n_logits_": 0, "temperature_": "hot"}}, "damaged"),
    ],
)
def test_a_damaged_or_newer_file_is_rejected(tmp_path, change, message):
    path = tmp_path / "saved.json"
    path.write_text(json.dumps(json.loads((SAVED / "temperature.json").read_text()) | change))
    with pytest.raises(InputError, match=message):
        load_calibrator(path)


@pytest.mark.parametrize("content", [b"", b"[]", b"\x80\x04"])
def test_another_kind_of_file_is_rejected(tmp_path, content):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(InputError, match="not a saved calibrator"):
        load_calibrator(tmp_path / "other")


def test_a_subclass_is_not_saved_as_its_parent(tmp_path):
    class Mine(PlattScaling):
        pass

    with pytest.raises(InputError, match="found Mine"):
        Mine().fit([0.2, 0.8], [0, 1]).save(tmp_path / "saved.json")
