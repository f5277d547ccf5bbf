import json

import pytest

from rapcal_hf import workflows
from rapcal_hf.data import write_table
from tests.support.tiny import labelled_rows, questions, tiny_backbone, tiny_tokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SCHEMA = {"properties": {"w": {"type": "string"}}}
# For each task: the names that the docs give its heads, its settings, and what makes a labelled row one of its own.
_HEADS = {
    "short": (["head", "my-head", "path/to/head", "you/my-head", "you/law-head"], {}, lambda row: {}),
    "chat": (["chat-head"], {}, lambda row: {"context": row["question"]}),
    "choice": (
        ["tickets-head"],
        {"choices": ["ba", "de"]},
        lambda row: {"prediction": None, "correct": None, "answers": ["ba" if row["correct"] else "de"]},
    ),
    "json": (["json-head"], {"schema": _SCHEMA}, lambda row: {"prediction": json.dumps({"w": row["prediction"]})}),
    "reasoning": (["sums-head"], {}, lambda row: {"prediction": f"{row['prediction']}. The answer is 3."}),
}


@pytest.fixture(scope="package")
def workspace(tmp_path_factory):
    """A folder with a tiny model, a head or a file under each name that the docs' examples use.

    A folder wins over a Hub id of the same name, so the examples run unchanged.
    """
    folder = tmp_path_factory.mktemp("docs")
    tiny_backbone(max_position_embeddings=2048).save_pretrained(folder / MODEL)
    tiny_tokenizer().save_pretrained(folder / MODEL)
    for task, (names, settings, columns_of) in _HEADS.items():
        rows = [{**row, **columns_of(row)} for row in labelled_rows(40)]
        options = {"examples": (), "max_new_tokens": 8}
        model = workflows.fit(rows, model=folder / MODEL, task=task, model_options=options, **settings)
        for name in names:
            model.save_pretrained(folder / name)
    for seed, name in enumerate(["labelled.csv", "validation.csv"], 1):
        write_table(labelled_rows(20, seed), folder / name)
    for name in ("questions.jsonl", "questions.csv", "new.csv"):
        write_table([{"question": question} for question in questions(20, seed=3)], folder / name)
    turns = (zip(("user", "assistant"), (row["question"], row["prediction"]), strict=True) for row in labelled_rows(4))
    chats = [{"messages": [{"role": role, "content": text} for role, text in own]} for own in turns]
    write_table(chats, folder / "chats.jsonl")
    return folder


@pytest.fixture(autouse=True)
def _offline_and_without_keys(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for name in ("RAPCAL_API_KEY", "RAPCAL_UPSTREAM_KEY", "RAPCAL_ESCALATE_KEY"):
        monkeypatch.delenv(name, raising=False)
