import random
import re
import shlex
from collections import Counter
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import pytest

from rapcal_hf import CalibratedCausalLM, CalibrationHead
from rapcal_hf.backends import Trace, register_backend
from rapcal_hf.cli import main
from rapcal_hf.data import read_table, write_table
from rapcal_hf.data.output import receipt_of
from rapcal_hf.data.sample import SAMPLE_NAMES, mixed_sample
from rapcal_hf.errors import InputError
from rapcal_hf.heads import card, records
from rapcal_hf.tasks import Task
from rapcal_hf.workflows import _calibrate, _calibrate_plan, adapt, fit, recalibrate, score
from rapcal_hf.workflows._calibrate import calibrate
from tests.support.kills import Killed, Watch
from tests.support.tiny import SHORT_PROMPT, labelled_rows, tiny_backbone, tiny_tokenizer

BUNDLED = 110
cached_sample = cache(mixed_sample)
GOLD = {row["question"]: row["answers"][0] for row in cached_sample(SAMPLE_NAMES, BUNDLED) if row["answers"]}


@register_backend
class Pupil:
    """Is as often right as it is sure, but on the questions that begin with "Trick" it is the other way round."""

    name = "pupil"
    provides = frozenset({"token_probs"})

    def __init__(self, fails_on=None):
        self.runs, self.fails_on = Counter(), fails_on

    def digest(self):
        return self.name

    def check(self, rows, *, writing):
        rows.require("question")

    def write(self, rows, task, decoding):
        return ((position, self._trace(row, task)) for position, row in enumerate(rows))

    def read(self, rows, task, batch_size, advance=None):
        return [self._trace(row, task) for row in rows]

    def _trace(self, row, task):
        question = row["question"]
        if question == self.fails_on:
            raise KeyboardInterrupt
        self.runs[question] += 1
        draws = random.Random(question)
        sure = draws.uniform(0.02, 0.98)
        is_right = (draws.random() < sure) != question.startswith("Trick")
        reply = row.get("prediction") or (GOLD.get(question, "owl") if is_right else "zebra")
        return Trace.from_probabilities(reply, task.spans(row, reply), [sure])


def own_rows(count, labels=0, kind="Riddle"):
    return [{"question": f"{kind} {n}?", **({"answers": ["owl"]} if n < labels else {})} for n in range(count)]


def marked_rows(count):
    draws = random.Random(0)
    sure = [draws.uniform(0.5, 0.99) for _ in range(count)]
    return [
        {"question": f"Riddle {n}?", "prediction": "owl", "raw_confidence": p, "correct": draws.random() < p**3}
        for n, p in enumerate(sure)
    ]


def run(data=None, backend=None, **settings):
    return calibrate(data, model=backend or Pupil(), bundled_rows=BUNDLED, **settings)


def follow(command):
    program, *arguments = shlex.split(command)
    assert program == "rapcal"
    assert main(arguments) == 0


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # These two would take most of the time.
    monkeypatch.setattr(_calibrate, "mixed_sample", cached_sample)
    monkeypatch.setattr(card, "_draw_diagram", lambda *_: None)


@pytest.fixture(scope="module")
def roomy_backbone(tmp_path_factory):
    """Its window holds any task's bundled rows."""
    folder = tmp_path_factory.mktemp("backbone")
    tiny_backbone(max_position_embeddings=2048).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return str(folder)


def test_with_no_data_the_head_learns_from_every_bundled_set():
    head = run(out="head")
    training = head.config.training
    assert training["domains"] == [f"{name}.jsonl" for name in SAMPLE_NAMES]
    assert training["bundled"]
    assert training["rows"] + training["held_out"]["n"] == BUNDLED
    assert f"On {training['held_out']['n']} bundled rows" in head.verdict.measured[0]
    assert head.verdict.estimated[0] == "Anything on your own questions."
    assert CalibrationHead.from_pretrained("head").verdict == head.verdict
    assert head.verdict.measured[0] in Path("head/README.md").read_text()


def test_bare_questions_are_answered_once_and_the_advice_runs_to_a_measured_head():
    backend = Pupil()
    head = run(own_rows(100), backend, out="my head")
    assert set(backend.runs.values()) == {1}
    assert len(backend.runs) == BUNDLED + 100
    assert head.config.training["stage"] == "adapt"
    assert "held_out" not in head.config.training
    scored = read_table("my head/scored.jsonl").rows
    assert [row["confidence"] for row in score(scored, model="my head")] == [row["confidence"] for row in scored]
    assert f"expects {sum(row['confidence'] for row in scored):.0f}% of your 100" in head.verdict.estimated[1]

    picking, correcting = head.verdict.commands
    follow(picking)
    marks = read_table("my head-labels.csv")
    write_table([{**row, "correct": row["prediction"] == "owl"} for row in marks], "my head-labels.csv")
    follow(correcting)
    corrected = CalibrationHead.from_pretrained("my head-corrected")
    assert corrected.config.training["held_out"]["n"] == 64
    assert corrected.verdict is None


def test_held_out_rows_shape_nothing_and_give_a_threshold():
    rows, asked = own_rows(130, labels=130) + own_rows(20), []

    def teacher(batch):
        asked.extend(row["question"] for row in batch)
        return [row["prediction"] == "owl" for row in batch]

    head = run(rows, out="head", teachers=[teacher])
    held_out = {row["question"] for row in head.record.held_out}
    assert len(held_out) == 26
    assert held_out.isdisjoint(asked)
    flipped = [{**row, "answers": ["zebra"]} if row["question"] in held_out else row for row in rows[:130]]
    assert run(flipped + rows[130:], teachers=[teacher]).fingerprint == head.fingerprint
    assert "26 of your rows that were held out" in head.verdict.measured[0]
    follow(*head.verdict.commands)


def test_the_labels_alone_win_where_the_source_misleads():
    head = run(own_rows(200, labels=200, kind="Trick"))
    assert head.verdict.learned[0] == "Your 160 labels alone."
    assert head.config.training["stage"] == "fit"
    assert head.config.training["held_out"]["auroc"] > 0.7


def test_a_few_labels_correct_the_adapted_head_and_none_is_spared():
    head = run(own_rows(100, labels=20))
    training = head.config.training
    assert (training["stage"], training["recalibrated_on"], training["held_out"]["n"]) == ("adapt", 20, 20)
    assert all("out_of_fold" in row["flags"] for row in head.record.held_out)
    assert "only approximate" in " ".join(head.verdict.estimated)


def test_enough_labels_need_no_bundled_row(monkeypatch):
    monkeypatch.setattr(_calibrate_plan, "ENOUGH_LABELS", 80)
    backend = Pupil()
    assert run(own_rows(100, labels=100), backend).verdict.learned == ["Your 80 labels alone."]
    assert len(backend.runs) == 100


def test_a_head_is_the_source_and_a_small_file_leaves_it_as_it_is():
    first = run(out="first")
    write_table(own_rows(3), "rows.csv")
    follow(*first.verdict.commands)
    second = CalibrationHead.from_pretrained("first-adapted")
    assert second.fingerprint == first.fingerprint
    assert "Your 3 rows fell short" in second.verdict.learned[1]
    assert len(read_table("first-adapted/scored.jsonl")) == 3


def test_a_question_of_the_users_is_left_out_of_the_bundled_rows():
    question, backend = next(iter(GOLD)), Pupil()
    assert not run([{"question": question}], backend).record.has_seen({"question": question})
    assert backend.runs[question] == 1


def test_a_stopped_run_goes_on_to_the_same_head():
    rows = own_rows(100)
    with pytest.raises(KeyboardInterrupt):
        run(rows, Pupil(fails_on="Riddle 50?"), out="head")
    assert not Path("head/calibration_config.json").exists()
    backend = Pupil()
    assert run(rows, backend, out="head").fingerprint == run(rows).fingerprint
    assert GOLD.keys().isdisjoint(backend.runs)


def test_a_model_that_gets_nothing_right_gives_its_likelihood_and_says_so(backbone_folder, capsys):
    assert (
        main(["calibrate", "--model", backbone_folder, "--out", "head", "--bundled-rows", "6", "--examples", "none"])
        == 0
    )
    printed = " ".join(capsys.readouterr().out.split())
    assert "the model got 0 of 6 correct" in printed
    assert "It only gives the model's own probability" in printed
    answer = CalibratedCausalLM.from_pretrained("head").answer("Why?")
    assert answer.confidence == pytest.approx(answer.likelihood, abs=1e-4)


def test_a_loaded_model_is_adapted_in_place_and_its_card_names_the_teacher(head_folder):
    rows = [{**row, "check": float(row["correct"]), "correct": None} for row in labelled_rows(30, seed=5)]
    model = CalibratedCausalLM.from_pretrained(head_folder)
    assert calibrate(rows, model=model, teachers="column:check", out="head") is model
    assert "Teacher `column:check` judged 30 rows" in Path("head/README.md").read_text()
    assert model.prompt.instruction == SHORT_PROMPT["instruction"]
    scored = read_table("head/scored.jsonl")
    assert CalibratedCausalLM.from_pretrained("head").score(scored) == pytest.approx(
        [row["confidence"] for row in scored], abs=1e-4
    )


@pytest.mark.parametrize("count", [1, 40, 200])
def test_without_a_model_any_number_of_labels_tames_a_raw_confidence(count):
    rows = marked_rows(count)
    rows[0]["correct"] = False
    head = calibrate(rows)
    assert head.config.reads == "raw_confidence"
    assert head.score([{"raw_confidence": 0.7}])[0] < (0.7 if count == 1 else 0.55)


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (None, {"model": None}, "Give --model"),
        (None, {"teachers": "samples"}, "Give --data too"),
        (None, {"task": "poem"}, "no task called 'poem'"),
        (None, {"top_p": 2}, "top_p must be"),
        (None, {"held_out": 1}, "held-out fraction"),
        (None, {"bundled_rows": 0}, "bundled_rows"),
        ([{"text": "Why?"}], {}, "no `question` column"),
        ([{"question": "Why?", "correct": True}], {}, "row 1 has `correct` but no `prediction`"),
        ([{"question": "Why?"}], {"teachers": "column:other"}, "other"),
        ([{"raw_confidence": 0.5}], {"model": None}, "nothing is bundled for a head on `raw_confidence`"),
    ],
)
def test_bad_input_is_refused_before_the_model_loads(data, settings, message, backbone_folder, monkeypatch):
    monkeypatch.setattr(_calibrate, "open_for_training", pytest.fail)
    with pytest.raises(InputError, match=message):
        calibrate(data, **{"model": backbone_folder, "out": "head", **settings})
    assert not Path("head").exists()


def test_a_head_and_five_bare_rows_are_refused_with_the_number_needed(real_minimum):
    run(out="head")
    with pytest.raises(InputError, match=r"too few usable rows: 5\. Adapting needs at least 20"):
        calibrate(own_rows(5), model="head")


@pytest.mark.parametrize("rare", ["wrong", "correct"])
def test_a_model_that_is_nearly_always_right_or_wrong_gets_a_cautious_head(rare, roomy_backbone):
    rows = cached_sample(SAMPLE_NAMES, BUNDLED)
    labels = [(n % 12 > 0) == (rare == "wrong") for n in range(len(rows))]
    given = rows.with_rows(
        {**row, "prediction": "owl", "correct": label} for row, label in zip(rows, labels, strict=True)
    )
    with patch.object(_calibrate, "mixed_sample", lambda *_: given):
        model = calibrate(model=roomy_backbone)
    assert f"With so few {rare} answers, the head is cautious." in model.verdict.learned[1]
    assert model.score("Who wrote Emma?", "owl") < (0.7 if rare == "wrong" else 0.1)


def test_a_mark_on_no_option_is_no_label(roomy_backbone):
    rows = [{"question": "Why?", "prediction": "Paris", "correct": False}]
    model = calibrate(rows, model=roomy_backbone, choices=["Lima", "Oslo"], bundled_rows=2)
    assert "none has a usable label" in model.verdict.estimated[0]


def test_a_bundled_question_is_the_users_whatever_its_options(roomy_backbone):
    twin = mixed_sample(Task.named("choice").sources, 2)[0]
    first = {"question": twin["question"]}
    model = calibrate([first], model=roomy_backbone, choices=["Lima", "Oslo"], bundled_rows=3)
    assert model.head.record.seen
    assert not model.head.record.has_seen(twin)


def test_fields_are_measured_where_no_whole_reply_is_right():
    schema = {"type": "object", "properties": {"city": {"type": "string"}, "rooms": {"type": "integer"}}}
    reply = {"prediction": '{"city": "Lima", "rooms": 2}', "fields": {"city": "Lima", "rooms": 3}}
    rows = [{"context": f"Flat {n}", "token_probs": [0.9, 0.8], **reply} for n in range(4)]
    measured = " ".join(calibrate(rows, schema=schema).verdict.measured)
    assert "On their 8 spans, 50% of them correct" in measured
    assert "constant" not in measured


@pytest.mark.parametrize(
    "job",
    [
        lambda: calibrate(model=Pupil(), bundled_rows=2, out="head", force=True),
        lambda: fit(marked_rows(40), held_out=0, out="head"),
        lambda: adapt(marked_rows(40), source=lambda rows: [row["raw_confidence"] for row in rows], out="head"),
        lambda: recalibrate(marked_rows(12), model=CalibrationHead.from_pretrained("head"), out="head", force=True),
    ],
    ids=["calibrate", "fit", "adapt", "recalibrate"],
)
@pytest.mark.parametrize("is_marked", [False, True])
def test_an_earlier_heads_scores_stay_beside_a_new_one_only_if_they_were_edited(job, is_marked, monkeypatch, caplog):
    monkeypatch.setattr(records, "resample", partial(records.resample, n_resamples=2))
    write_table(marked_rows(10), "rows.jsonl")
    calibrate("rows.jsonl", out="head").save_pretrained("head")  # The same head keeps them.
    rows = read_table(scored := Path("head/scored.jsonl"))
    if is_marked:
        write_table([{**row, "note": "mine"} for row in rows], scored)
    job()
    assert scored.exists() == is_marked == ("Kept head/scored.jsonl" in caplog.text)
    assert receipt_of(scored) is None


def files_of(folder):
    CalibrationHead.from_pretrained(folder)  # It finishes a saving that was committed.
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}


@pytest.mark.parametrize(
    "job",
    [
        lambda out: calibrate("later.jsonl", out=out),
        lambda out: calibrate(model=Pupil(), bundled_rows=2, out=out),
        lambda out: recalibrate("later.jsonl", model="source", out=out),
    ],
    ids=["rows", "no rows", "recalibrate"],
)
def test_a_kill_while_saving_leaves_one_whole_result(job, monkeypatch):
    """`test_faults.py` does the same to `fit` and `adapt`."""
    monkeypatch.setattr(records, "resample", partial(records.resample, n_resamples=2))
    write_table(marked_rows(8)[:4], "earlier.jsonl")
    write_table(marked_rows(8)[4:], "later.jsonl")
    for folder in ("source", "unbroken"):
        calibrate("earlier.jsonl", out=folder)
    with Watch() as unbroken:
        job("unbroken")
    whole, moments = [files_of("source"), files_of("unbroken")], unbroken.moments
    commit = len(moments) - 1 - moments[::-1].index("rename")
    for moment in (commit, commit + 1, moments.index("replace", commit) + 2, moments.index("rmdir", commit)):
        calibrate("earlier.jsonl", out=(out := f"killed-{moment}"))
        with pytest.raises(Killed), Watch(moment):
            job(out)
        assert files_of(out) == whole[moment > commit]
        job(out)
        assert files_of(out) == whole[1]


def test_marks_in_the_scored_file_are_not_overwritten_by_their_own_run():
    calibrate(marked_rows(10), out="head")
    with pytest.raises(InputError, match="also the input"):
        calibrate("head/scored.jsonl", out="head")


SCHEMA = {"type": "object", "properties": {"city": {"enum": ["Lima", "Oslo"]}}, "required": ["city"]}
TASK_ROWS = {
    "chat": [{"question": f"Why {n}?", "prediction": "It is so. It is not.", "correct": n % 2 > 0} for n in range(4)],
    "choice": [{"question": f"Why {n}?", "answers": ["Lima", "Oslo"][n % 2 :][:1]} for n in range(4)],
    "json": [
        {"context": f"Room {n}", "prediction": '{"city": "Lima"}', "fields": {"city": city}}
        for n, city in enumerate(["Lima", "Oslo"] * 2)
    ],
    "reasoning": [{"question": f"Add {n}.", "prediction": "So #### 2", "answers": [str(n)]} for n in range(4)],
}


@pytest.mark.parametrize("task", TASK_ROWS)
def test_each_task_learns_from_its_own_form_of_label_and_has_a_card_that_runs(task, roomy_backbone):
    settings = {"choice": {"choices": ["Lima", "Oslo"]}, "json": {"schema": SCHEMA}}.get(task, {})
    options = {"examples": (), "max_new_tokens": 24}
    model = calibrate(
        TASK_ROWS[task], model=roomy_backbone, task=task, **settings, bundled_rows=2, model_options=options, out="head"
    )
    assert "corrected on your 4 labels" in " ".join(model.verdict.learned)
    assert model.head.config.training["held_out"]["n"] == 4
    card = Path("head/README.md").read_text()
    assert f"- Task: `{task}`" in card
    example = re.search(r"```python\n(.*?)```", card, re.DOTALL)[1]
    exec(example.replace("path/to/head", "head").replace("path/to/backbone", roomy_backbone), names := {})
    assert names["model"].fingerprint == model.fingerprint
    exec(example.partition("from_pretrained")[2].partition("\n")[2], trained := {"model": model})
    assert names["answer"].text == trained["answer"].text
    assert names["answer"].confidence == pytest.approx(trained["answer"].confidence)


@pytest.mark.parametrize("flag", ["no_logprobs", "unscored", "placeholder_probs", "tool_call"])
def test_a_row_that_cannot_train_keeps_its_place_in_the_scored_rows(flag, tmp_path):
    draw = random.Random(0)
    rows = [
        {"id": n, "prediction": "ba", "token_probs": [p := draw.uniform(0.05, 1)], "correct": draw.random() < p}
        for n in range(80)
    ]
    rows[3] = {"id": 3, "prediction": "ba", "flags": [flag]}
    calibrate(rows, out=tmp_path)
    scored = read_table(tmp_path / "scored.jsonl")
    assert [row["id"] for row in scored] == list(range(80))
    assert [row["id"] for row in scored if row.get("confidence") is None] == [3]
