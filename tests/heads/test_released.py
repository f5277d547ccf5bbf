"""Heads that earlier releases saved. These files never change; a new format version adds its own folder."""

import json
from pathlib import Path

import pytest

from rapcal_hf import CalibratedCausalLM, CalibrationHead
from rapcal_hf.heads.config import FORMAT_VERSION

RELEASED = Path(__file__).with_name("released")


@pytest.mark.parametrize("name", ["linear", "mlp_lora", "token_probs"])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_released_head_gives_the_confidences_that_it_gave(version, name):
    folder = RELEASED / f"v{version}"
    expected = json.loads((folder / "expected.json").read_text())
    if name == "token_probs":
        model = CalibrationHead.from_pretrained(folder / name)
    else:
        model = CalibratedCausalLM.from_pretrained(folder / name, backbone=folder / "backbone")
    assert model.score(expected["rows"]) == pytest.approx(expected["confidence"][name], abs=1e-4)
