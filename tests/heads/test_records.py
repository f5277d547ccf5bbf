import hashlib
import json

import pytest

from rapcal_hf.errors import HeadError
from rapcal_hf.evaluation import calibration_metrics
from rapcal_hf.heads.records import TrainingRecord, held_out_metrics

ROWS = [{"question": f"Q{i}?", "confidence": i / 40, "correct": i % 3 == 0, "likelihood": 0.5} for i in range(40)]


def bill(number):
    return {"question": "What is the total?", "context": f"Invoice {number}"}


def test_a_new_context_is_a_new_row(tmp_path):
    record = TrainingRecord()
    record.add_seen([bill(1), {"question": "What is the total?"}])
    record.write(tmp_path)
    assert [TrainingRecord.read(tmp_path).has_seen(bill(number)) for number in (1, 2)] == [True, False]


def test_a_released_record_still_knows_its_rows_and_can_learn_more(tmp_path):
    hashes = [hashlib.sha256(text).hexdigest()[:16] for text in (b"what is the total", b"hello why")]
    (tmp_path / "seen_questions.json").write_text(json.dumps(hashes))
    record = TrainingRecord.read(tmp_path)
    record.add_seen(ROWS[:1])
    turns = [("system", "Be brief."), ("user", "Hello"), ("assistant", "Hi."), ("user", "Why?")]
    chat = {"messages": [{"role": role, "content": text} for role, text in turns]}
    assert [record.has_seen(row) for row in (bill(1), chat, *ROWS[:2])] == [True, True, True, False]


@pytest.mark.parametrize("cut", [lambda text: text[:-20], lambda text: text[: text.index("\n") + 1], lambda text: ""])
def test_a_truncated_held_out_file_gets_its_remedy(tmp_path, cut):
    TrainingRecord(held_out=ROWS).write(tmp_path)
    assert TrainingRecord.read(tmp_path, 40).held_out == ROWS
    path = tmp_path / "held_out.jsonl"
    path.write_text(cut(path.read_text()))
    with pytest.raises(HeadError, match=r"held_out\.jsonl is .*or delete this file"):
        TrainingRecord.read(tmp_path, 40)
    path.unlink()
    assert TrainingRecord.read(tmp_path, 40).held_out == []


def test_held_out_figures_are_the_plain_metrics_with_intervals_beside_them():
    figures, correct = held_out_metrics(ROWS, 5, before=[0.1] * 40), [row["correct"] for row in ROWS]
    assert figures["held_out"] == calibration_metrics([row["confidence"] for row in ROWS], correct, 5)
    assert figures["held_out_likelihood"] == calibration_metrics([0.5] * 40, correct, 5)
    assert figures["held_out_before"] == calibration_metrics([0.1] * 40, correct, 5)
    assert all(key.startswith("held_out") for key in figures)
    low, high = figures["held_out_intervals"]["held_out"]["brier"]
    assert low < figures["held_out"]["brier"] < high
