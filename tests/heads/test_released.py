"""Heads in each format that was ever saved. These files never change; `tests/release/pin.py` adds a new format's.

`fitted` is a plain linear head, and `linear` a recalibrated one.
"""

import json
from itertools import product

import pytest

from rapcal_hf.heads.config import FORMAT_VERSION
from tests.release.saved import HEAD_MAKERS, HEADS, TASK_SETTINGS, head_results, open_head, task_head_results


@pytest.mark.parametrize(
    ("version", "name"),
    [
        *product(range(1, FORMAT_VERSION + 1), HEAD_MAKERS),
        *product(range(5, FORMAT_VERSION + 1), ["stacked", "copied"]),
    ],
)
def test_a_released_head_gives_what_it_gave_also_once_saved_again(version, name, tmp_path):
    folder = HEADS / f"v{version}"
    expected = json.loads((folder / "results.json").read_text())[name]
    open_head(folder / name).save_pretrained(tmp_path)
    for found in (head_results(folder / name), head_results(tmp_path)):
        for key, values in expected.items():
            assert found[key] == pytest.approx(values, abs=1e-4), key


@pytest.mark.parametrize(
    ("version", "task"),
    [*product(range(3, FORMAT_VERSION + 1), TASK_SETTINGS), *product(range(5, FORMAT_VERSION + 1), ["own_options"])],
)
def test_a_released_head_of_each_task_gives_what_it_gave(version, task):
    found = task_head_results(HEADS / f"v{version}" / task)
    for key, values in json.loads((HEADS / f"v{version}/results.json").read_text())[task].items():
        assert found[key] == pytest.approx(values, abs=1e-4), key


@pytest.mark.parametrize("name", ["linear", "mlp_lora", "token_probs"])
def test_a_head_of_the_first_format_scores_odd_answers_as_it_did(name):
    expected = json.loads((HEADS / "v1/expected.json").read_text())
    found = open_head(HEADS / "v1" / name).score(expected["rows"])
    assert found == pytest.approx(expected["confidence"][name], abs=1e-4)
