"""The rows that `builtin:grounding` is trained, validated and tested on."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path

from rapcal_hf.data import Row
from rapcal_hf.grading.sentences import sentence_bounds

WRITTEN = Path(__file__).parent / "data"
# In a model-written reply, `[[right|wrong]]` gives the faithful text and an altered one.
_SLOT = re.compile(r"\[\[([^|]*)\|(.*?)\]\]")
_TEST_SENTENCES, _VALIDATION_SENTENCES, _XQUAD_QUESTIONS = 1500, 800, 100
TEST_SETS = ("ragtruth_qa", "ragtruth_summary", "ragtruth_data2txt", "faithbench", "wice", "lfqa")
WRITTEN_SETS = ("facts", "news", "policies", "prose", "records", "summaries", "support", "technical")
# The share of each set's sentences that the LoRA never sees, so that the head learns how far to trust it.
_HEAD_SHARES = {"ragtruth_qa": 0.35, "factcg": 0.0}
_WRITTEN_HEAD_SHARE = 0.12


def training_sets(data_dir: Path) -> tuple[dict[str, list[Row]], dict[str, list[Row]]]:
    """The rows for the LoRA, and other groups for the head. Only sets whose licence allows commercial use."""
    sets = {
        "ragtruth_qa": [row for row in _rows(data_dir / "long/ragtruth_qa.jsonl") if row["split"] != "test"],
        "factcg": _rows(data_dir / "long/factcg.jsonl"),
        **{name: written(name) for name in WRITTEN_SETS},
    }
    for_lora, for_head = {}, {}
    for name, rows in sets.items():
        sentences = _HEAD_SHARES.get(name, _WRITTEN_HEAD_SHARE) * sum(len(row["spans"]) for row in rows)
        for_head[name], for_lora[name] = _split(rows, sentences)
    return for_lora, for_head


def held_out_rows(data_dir: Path, name: str) -> list[Row]:
    """Whole groups of one of `TEST_SETS`, with about 1,500 sentences."""
    return _test_split(data_dir, name)[0]


def validation_rows(data_dir: Path, name: str) -> list[Row]:
    """Other groups than `held_out_rows`, for choosing between designs. No weight is fitted on them."""
    return _split(_test_split(data_dir, name)[1], _VALIDATION_SENTENCES)[0]


def written(name: str) -> list[Row]:
    """Each model-written reply as it is faithful, and once for each of its slots with that one altered."""
    rows = []
    for entry in _rows(WRITTEN / f"{name}.jsonl"):
        for number, reply in enumerate(entry["replies"]):
            for altered, (text, spans) in enumerate(_versions(reply["reply"])):
                row = {"id": f"{entry['id']}-{number}-{altered}", "group": entry["id"], "reply": number}
                row |= {"change": reply["change"]} if "change" in reply else {}
                row |= {"prediction": text, "spans": spans, "correct": not altered}
                rows.append(row | _inputs(entry, reply.get("question")))
    return rows


def after_an_article(rows: Sequence[Row]) -> list[Row]:
    """The rows with a model-written news article as their first passage, so that the evidence must be found."""
    articles, padded = [entry["context"] for entry in _rows(WRITTEN / "news.jsonl")], []
    for row in rows:
        own = [context] if isinstance(context := row.get("context", []), str) else context
        padded.append({**row, "context": [articles[_hashed_group(row)[0] % len(articles)], *own]})
    return padded


def swapped_answers(data_dir: Path, language: str) -> list[Row]:
    """XQuAD's questions, each with its gold answer and with that of the next question."""
    own = sorted((r for r in _rows(data_dir / "reading/xquad.jsonl") if r["lang"] == language), key=_hashed_group)
    rows = []
    for row, other in pairwise(own[: _XQUAD_QUESTIONS + 1]):
        for answer in dict.fromkeys([row["answers"][0], other["answers"][0]]):
            spans = [{"start": 0, "end": len(answer), "correct": (correct := answer == row["answers"][0])}]
            given = {key: row[key] for key in ("group", "question", "context")}
            rows.append({**given, "prediction": answer, "spans": spans, "correct": correct})
    return rows


def _versions(template: str) -> Iterator[tuple[str, list[Row]]]:
    parts = _SLOT.split(template)
    for altered in (None, *range(1, len(parts), 3)):
        kept = [part for index, part in enumerate(parts) if index % 3 != 2]
        place = None
        if altered is not None:
            position = altered // 3 * 2 + 1
            kept[position], before = parts[altered + 1], len("".join(kept[:position]))
            place = before + len(kept[position]) - len(kept[position].lstrip())
        text = "".join(kept)
        bounds = sentence_bounds(text)
        wrong = next((end for _, end in bounds if place is not None and place < end), None)
        yield text, [{"start": start, "end": end, "correct": end != wrong} for start, end in bounds]


def _inputs(entry: Row, question: str | None) -> Row:
    if "context" in entry:
        return {"context": entry["context"], **({"question": question} if question else {})}
    asked = [{"role": "user", "content": question or "Tell me more."}]
    if "system" in entry:
        return {"messages": [{"role": "system", "content": entry["system"]}, *asked]}
    return {"messages": [*asked, {"role": "tool", "content": json.dumps(entry["tool"])}]}


def _test_split(data_dir: Path, name: str) -> tuple[list[Row], list[Row]]:
    rows = _rows(data_dir / f"long/{name}.jsonl")
    is_trained_on = name.startswith("ragtruth")
    return _split([row for row in rows if not is_trained_on or row["split"] == "test"], _TEST_SENTENCES)


def _split(rows: Sequence[Row], sentences: float) -> tuple[list[Row], list[Row]]:
    """The first groups, in the order of their hashes, that hold this many sentences; and the others."""
    first: list[Row] = []
    rest: list[Row] = []
    for _, group in groupby(sorted(rows, key=_hashed_group), key=_hashed_group):
        own = list(group)
        (first if sentences > 0 else rest).extend(own)
        sentences -= sum(len(row["spans"]) for row in own)
    return first, rest


def _hashed_group(row: Row) -> bytes:
    return hashlib.sha256(str(row["group"]).encode()).digest()


def _rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]
