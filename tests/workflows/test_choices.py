import json
from collections import Counter

import numpy as np
import pytest
import torch

from rapcal_hf import CalibratedCausalLM, CalibrationHead
from rapcal_hf.cli import main
from rapcal_hf.data import Table, read_table, write_table
from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.workflows import adapt, answer, choice_sets, fit, recalibrate, score
from tests.support.toy_classifier import CLASSES, toy_rows, toy_scorer

CALIBRATORS = ["default", "temperature", "vector", "ace-temperature", "ace-spline"]
TEST = toy_rows(90, start=1000)
BRIEF = {"examples": (), "instruction": ""}


def scored(head, rows=TEST):
    return toy_scorer(head).score_rows(Table(rows))


def accuracy(rows):
    return np.mean([[row["prediction"]] == row["answers"] for row in rows])


def log_loss(rows):
    return -np.mean([np.log(row["choice_probs"][row["choices"].index(row["answers"][0])]) for row in rows])


@pytest.fixture(scope="module")
def heads():
    return {name: fit(toy_rows(90), model=toy_scorer(calibrator=name)) for name in CALIBRATORS}


@pytest.mark.parametrize("name", CALIBRATORS)
def test_a_saved_head_scores_one_row_as_it_scores_many(heads, name, tmp_path):
    heads[name].save_pretrained(tmp_path)
    loaded, many = CalibrationHead.from_pretrained(tmp_path), scored(heads[name], TEST[:20])
    (one,) = scored(loaded, TEST[7:8])
    assert one["choice_probs"] == pytest.approx(many[7]["choice_probs"], abs=1e-9)
    assert one["scored_by"] == many[7]["scored_by"] != scored(None, TEST[:1])[0]["scored_by"]
    for row in many:
        assert sum(row["choice_probs"]) == pytest.approx(1)
        assert row["confidence"] == row["choice_probs"][CLASSES.index(row["prediction"])] == max(row["choice_probs"])


def test_the_default_beats_temperature_and_vector_scaling(heads):
    default, vector, temperature = (log_loss(scored(heads[name])) for name in ("default", "vector", "temperature"))
    assert default < vector < temperature


def test_probabilities_follow_the_order_of_the_options(heads):
    first, turned = scored(heads["default"], [TEST[1], {**TEST[1], "choices": CLASSES[1:] + CLASSES[:1]}])
    assert turned["choice_probs"] == pytest.approx(first["choice_probs"][1:] + first["choice_probs"][:1])


def test_held_out_rows_teach_nothing(heads):
    held_out = heads["default"].record.held_out
    questions = {row["question"] for row in held_out}
    again = fit([row for row in toy_rows(90) if row["question"] not in questions], model=toy_scorer(), held_out=0)
    assert len(held_out) == 18
    assert again.fingerprint == heads["default"].fingerprint


def test_an_earlier_heads_choices_do_not_stand_in_for_the_new_ones(heads):
    old = [{**row, "prediction": "apple", "correct": row["answers"] == ["apple"]} for row in toy_rows(90)]
    assert fit(old, model=toy_scorer()).record.held_out == heads["default"].record.held_out


def test_adapt_removes_the_bias_and_sees_no_label():
    rows = toy_rows(90)
    head = adapt(rows, model=toy_scorer())
    assert accuracy(scored(head)) > 0.8 > 0.45 > accuracy(scored(None))
    assert adapt([{**row, "answers": ["berry"]} for row in rows], model=toy_scorer()).fingerprint == head.fingerprint


@pytest.mark.parametrize("role", ["source", "teachers"])
def test_opinions_correct_the_choices(role):
    def knows(rows):
        return [float(row["prediction"] in row["question"]) for row in rows]

    alone, taught = (adapt(toy_rows(90), model=toy_scorer(), **given) for given in ({}, {role: knows}))
    assert taught.fingerprint != alone.fingerprint
    assert log_loss(scored(taught)) < log_loss(scored(alone))


def test_ace_takes_its_weight_from_the_target(heads):
    source, unsure = heads["ace-temperature"], [row for row in scored(None) if row["confidence"] < 0.9]
    head = adapt(unsure, model=toy_scorer(), source=toy_scorer(source))
    before, after = (own.config.options["by_classes"][0]["calibrator"]["fitted"]["alpha_"] for own in (source, head))
    assert after < 0.9 < before


def test_recalibrate_learns_from_marks_alone_and_flags_its_rows():
    head = adapt(toy_rows(12), model=toy_scorer())
    before = log_loss(scored(head))
    marked = [
        {**row, "correct": [row["prediction"]] == row["answers"], "answers": None}
        for row in scored(head, toy_rows(90, start=100))
    ]
    recalibrate(marked, model=toy_scorer(head))
    assert log_loss(scored(head)) < before
    assert [row["correct"] for row in head.record.held_out] == [row["correct"] for row in marked]
    assert all("out_of_fold" in row["flags"] for row in head.record.held_out)
    with pytest.raises(InputError, match="needs the correct option"):
        fit(marked, model=toy_scorer(calibrator="vector"))


@pytest.mark.parametrize("count", [1, 2])
def test_a_label_or_two_are_enough_to_go_on(count):
    head = recalibrate(toy_rows(count, start=50), model=toy_scorer(adapt(toy_rows(30), model=toy_scorer())))
    assert accuracy(scored(head)) > 0.6


def test_a_given_prediction_gets_its_own_entry(heads):
    rows = [{**TEST[0], "prediction": text} for text in ("cherry", "It is berry.", "durian")]
    cherry, berry, durian = score(rows, model=toy_scorer(heads["default"]))
    assert (cherry["confidence"], berry["confidence"]) == (cherry["choice_probs"][2], cherry["choice_probs"][1])
    assert (durian["prediction"], durian["confidence"], durian["flags"]) == ("durian", 0, ["not_an_option"])


def test_a_row_whose_options_are_mended_is_scored_afresh():
    (flagged,) = scored(None, [{**TEST[0], "prediction": "durian"}])
    (mended,) = scored(None, [{**flagged, "choices": [*CLASSES, "durian"]}])
    assert mended["flags"] == []
    assert mended["likelihood"] == pytest.approx(mended["confidence"]) == mended["choice_probs"][3]


def test_a_named_calibrator_fits_on_rows_of_one_group():
    head = fit([{**row, "group": "all"} for row in toy_rows(30)], model=toy_scorer(calibrator="vector"))
    assert log_loss(scored(head)) < log_loss(scored(None))


def test_samples_follow_the_probabilities():
    rows = answer(TEST[1:2], model=toy_scorer(), temperature=2, samples=300)
    drawn, tempered = Counter(row["prediction"] for row in rows), np.sqrt(rows[0]["choice_probs"])
    assert [drawn[name] / 300 for name in CLASSES] == pytest.approx(tempered / tempered.sum(), abs=0.07)


def test_damaged_rules_are_named(heads, tmp_path):
    heads["default"].save_pretrained(tmp_path)
    stored = json.loads((path := tmp_path / "calibration_config.json").read_text())
    stored["options"]["by_classes"][0]["bias"].pop()
    path.write_text(json.dumps(stored))
    with pytest.raises(HeadError, match="damaged"):
        scored(CalibrationHead.from_pretrained(tmp_path))


def test_a_column_cannot_give_the_options_probabilities():
    with pytest.raises(InputError, match="Give --model"):
        fit([{**row, "raw_confidence": 0.5} for row in TEST], task="choice")


def test_sets_refuse_the_labels_of_another_head(heads):
    with pytest.raises(InputError, match="different heads"):
        choice_sets(scored(heads["vector"], TEST[:2]), labels=heads["default"].record.held_out)


def test_options_that_begin_alike_are_read_to_their_ends(backbone_folder):
    model = CalibratedCausalLM.from_pretrained(backbone_folder, task="choice", **BRIEF)
    options, expected = ["card", "card arrival", "cash"], []
    rows = model.head.task.shown_rows(Table([{"question": "Which?", "choices": options}] * 3))
    for prompt, reply in zip(*model.backend.encode(rows, options), strict=True):
        with torch.no_grad():
            steps = model.backbone(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 :].log_softmax(-1)
        expected.append(steps[range(len(reply)), reply].sum() + steps[-1, model.backend.stop_ids].logsumexp(0))
    found = model.answer("Which?", choices=options)
    assert found.choice_probs == pytest.approx(torch.stack(expected).softmax(0).tolist(), rel=1e-3, abs=1e-8)
    assert (found.choices, found.confidence) == (options, max(found.choice_probs))


def test_the_commands_go_from_a_csv_file_to_sets(backbone_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table([{"text": row["question"], "label": row["answers"][0]} for row in toy_rows(24)], "rows.csv")
    data = "--data rows.csv --question-column text --answers-column label"
    for command in (
        f"fit --model {backbone_folder} {data} --choices apple berry cherry --examples none --held-out 0.5 --out head",
        f"answer --model head {data} --out answers.csv",
        "sets --data answers.csv --labels head/held_out.jsonl --coverage 0.8 --out sets.jsonl",
    ):
        assert main(command.split()) == 0
    rows = read_table("sets.jsonl")
    assert all(row["choice_set"][0] == row["prediction"] for row in rows)
    assert sum("seen_in_training" in row["flags"] for row in rows) == 12
    found = CalibratedCausalLM.from_pretrained("head").answer(rows[0]["question"])
    assert (found.text, found.confidence) == (rows[0]["prediction"], pytest.approx(rows[0]["confidence"], abs=1e-4))


def quiz(count):
    """Questions with their own options, of which the model always prefers a wrong one."""
    return [
        {"question": f"pick <{n}>", "choices": [CLASSES[0], f"<{n}>", f"[{n}]"], "answers": [f"<{n}>"]}
        for n in range(count)
    ]


def test_the_options_prior_counts_for_less_and_a_row_scores_alone(tmp_path):
    rows = quiz(60)
    adapt(rows, model=toy_scorer()).save_pretrained(tmp_path)
    head = CalibrationHead.from_pretrained(tmp_path)
    many, (one,) = scored(head, rows), scored(head, rows[7:8])
    assert log_loss(many) < log_loss(plain := scored(None, rows))
    assert accuracy(many) > accuracy(plain)
    assert one["choice_probs"] == pytest.approx(many[7]["choice_probs"], abs=1e-9)


def test_held_out_questions_get_the_scores_that_the_head_gives_later():
    head = fit(quiz(40), model=toy_scorer())
    again = scored(head, [{key: row[key] for key in ("question", "choices")} for row in head.record.held_out])
    assert [row["confidence"] for row in again] == pytest.approx([row["confidence"] for row in head.record.held_out])


def test_known_classes_and_heads_without_views_take_one_reading(heads, monkeypatch):
    monkeypatch.setattr(type(toy_scorer()), "read_lifts", lambda *_, **__: pytest.fail("read again"))
    assert len(scored(heads["default"], TEST[:2]) + scored(heads["temperature"], quiz(2))) == 4
