"""The notebooks' cells run in order, on tiny models."""

import json

import matplotlib.pyplot as plt
import pytest

from rapcal_hf import CalibratedCausalLM
from rapcal_hf.data import write_table
from tests.support.docs import ROOT, run_in_order
from tests.support.tiny import questions, tiny_backbone, tiny_tokenizer

NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Two models, and questions of which the deployed one gets about half right."""
    folder = tmp_path_factory.mktemp("notebooks")
    for name, architecture in (("model", "llama"), ("source", "qwen2")):
        tiny_backbone(architecture, max_position_embeddings=1024).save_pretrained(folder / name)
        tiny_tokenizer().save_pretrained(folder / name)
    asked = questions(48)
    said = [CalibratedCausalLM.from_pretrained(folder / name).answer(asked) for name in ("model", "source")]
    gold = [["zebra", *(answers[i].text for answers in said if i % 2 and answers[i].text)] for i in range(len(asked))]
    rows = [{"question": question, "answers": answers} for question, answers in zip(asked, gold, strict=True)]
    write_table(rows[:24], folder / "source.jsonl")
    write_table(rows[24:], folder / "target.jsonl")
    paths = {"MODEL": "model", "SOURCE_MODEL": "source", "DATA": "source.jsonl", "TARGET_DATA": "target.jsonl"}
    return {"RAPCAL_ROWS": "20", **{f"RAPCAL_{name}": str(folder / path) for name, path in paths.items()}}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_plots(path, environment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", lambda: plt.savefig("plot.png"))
    cells = [cell for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == "code"]
    assert not any(cell["outputs"] for cell in cells)
    names = run_in_order(("".join(cell["source"]) for cell in cells), path.name)
    assert names["model"].head.is_trained
    assert plt.gcf().axes[0].lines
    plt.close("all")
