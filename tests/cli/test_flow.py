"""The commands, one after the other, as the docs chain them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rapcal_hf import CalibratedCausalLM, CalibrationHead
from rapcal_hf.cli import main
from rapcal_hf.data import read_table, write_table
from tests.support.tiny import WORDS, labelled_rows, questions, save_backbone, scored_rows

PROMPT = ["--examples", "none", "--max-new-tokens", "4"]


def run(*words):
    assert main([str(word) for word in words]) == 0


def saved(rows, path):
    write_table(rows, path)
    return path


def weights(folder):
    return (Path(folder) / "calibration_head.safetensors").read_bytes()


def test_from_questions_to_figures(tmp_path, backbone_folder, capsys):
    asked = [
        {"id": f"{i:03}", "question": q, "answers": WORDS[:30], "topic": "x"} for i, q in enumerate(questions(50))
    ]
    source, target = saved(asked, tmp_path / "source.csv"), tmp_path / "target.jsonl"
    saved([{"question": question} for question in questions(30, seed=3)], target)
    one_word = [*PROMPT[:-1], "1"]
    run("fit", "--model", backbone_folder, "--data", source, "--out", tmp_path / "a", *one_word)
    printed = capsys.readouterr().out
    assert "On 10 held-out rows" in printed
    assert "loss" not in printed
    run(
        "adapt",
        "--model",
        backbone_folder,
        "--data",
        target,
        "--source",
        tmp_path / "a",
        "--out",
        tmp_path / "b",
        *one_word,
    )
    assert "Nothing is verified" in capsys.readouterr().out
    run(
        "answer",
        "--model",
        tmp_path / "a",
        "--data",
        source,
        "--out",
        tmp_path / "out.csv",
        "--min-confidence",
        0.4,
    )
    rows = read_table(tmp_path / "out.csv")
    assert [{key: row[key] for key in asked[0]} for row in rows] == asked
    assert [row["abstain"] for row in rows] == [row["confidence"] < 0.4 for row in rows]
    assert sum("seen_in_training" in (row["flags"] or ()) for row in rows) == 40
    capsys.readouterr()
    run("evaluate", "--data", tmp_path / "out.csv", "--json")
    assert json.loads(capsys.readouterr().out)["accuracy"] == sum(row["correct"] for row in rows) / 50
    assert not [path.name for path in (tmp_path / "a").iterdir() if path.is_dir()]


def test_adapt_with_a_source_equals_answer_then_score_then_adapt(tmp_path, head_folder):
    other = save_backbone(tmp_path / "other", "gpt2")
    data = saved([{"question": question} for question in questions(25, seed=3)], tmp_path / "q.jsonl")
    run("adapt", "--model", other, "--data", data, "--source", head_folder, "--out", tmp_path / "a", *PROMPT)
    run("answer", "--model", other, "--data", data, "--out", tmp_path / "answered.jsonl", *PROMPT)
    assert "confidence" not in read_table(tmp_path / "answered.jsonl").columns
    run(
        "score",
        "--model",
        head_folder,
        "--data",
        tmp_path / "answered.jsonl",
        "--out",
        tmp_path / "scored.jsonl",
    )
    known = ["--atc_threshold", CalibrationHead.from_pretrained(head_folder).config.atc_threshold]
    run("adapt", "--model", other, "--data", tmp_path / "scored.jsonl", "--out", tmp_path / "b", *known, *PROMPT)
    first, second = (CalibratedCausalLM.from_pretrained(tmp_path / name).score(labelled_rows(8)) for name in "ab")
    assert first == pytest.approx(second, abs=2e-3)


def test_given_predictions_stay_unless_overwritten(tmp_path, head_folder):
    rows = scored_rows(5)
    data = saved(rows, tmp_path / "in.jsonl")
    run("answer", "--model", head_folder, "--data", data, "--out", tmp_path / "kept.jsonl")
    kept = read_table(tmp_path / "kept.jsonl")
    assert [(row["prediction"], row["correct"]) for row in kept] == [
        (row["prediction"], row["correct"]) for row in rows
    ]
    run("answer", "--model", head_folder, "--data", data, "--out", tmp_path / "new.jsonl", "--overwrite")
    new = read_table(tmp_path / "new.jsonl")
    assert "correct" not in new.columns
    assert [row["prediction"] for row in new] == [
        a.text for a in CalibratedCausalLM.from_pretrained(head_folder).answer(rows)
    ]


def test_the_paper_preset_trains_lora_and_opens_in_a_new_process(tmp_path, backbone_folder):
    data = saved(labelled_rows(30), tmp_path / "in.jsonl")
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(f"preset: paper\nlearning_rate: 0.01\nnum_train_epochs: 5\ndata: {data}\n")
    run(
        "fit",
        f"--config={recipe}",
        "--model",
        backbone_folder,
        "--out",
        tmp_path / "head",
        "--num_train_epochs",
        2,
        *PROMPT,
    )
    adapter = json.loads((tmp_path / "head" / "adapter_config.json").read_text())
    assert (adapter["r"], adapter["lora_alpha"]) == (32, 16)
    config = CalibrationHead.from_pretrained(tmp_path / "head").config
    assert (config.kind, config.training["settings"]["num_train_epochs"]) == ("mlp", 2)
    held_out = tmp_path / "head" / "held_out.jsonl"
    command = ["score", "--model", tmp_path / "head", "--data", held_out, "--out", tmp_path / "again.jsonl"]
    subprocess.run([sys.executable, "-m", "rapcal_hf", *command], check=True)
    again, during = ([row["confidence"] for row in read_table(path)] for path in (tmp_path / "again.jsonl", held_out))
    assert again == pytest.approx(during, abs=1e-5)


def test_repeated_data_joins_the_domains(tmp_path, backbone_folder):
    first, second = (
        saved(labelled_rows(20), tmp_path / "a.jsonl"),
        saved(labelled_rows(10, 4), tmp_path / "b.csv"),
    )
    run(
        "fit",
        "--model",
        backbone_folder,
        "--data",
        first,
        "--data",
        second,
        "--out",
        tmp_path / "h",
        "--held-out",
        0,
        *PROMPT,
    )
    training = CalibrationHead.from_pretrained(tmp_path / "h").config.training
    assert (training["rows"], training["domains"]) == (30, ["a.jsonl", "b.csv"])


@pytest.mark.parametrize("label", [True, False])
def test_a_few_labels_of_one_class_move_a_head_without_wrecking_it(tmp_path, head_folder, label):
    data = saved([{**row, "correct": label} for row in labelled_rows(16, seed=7)], tmp_path / "marked.csv")
    run("recalibrate", "--model", head_folder, "--data", data, "--out", tmp_path / "new")
    fresh = labelled_rows(30, seed=8)
    before, after = (CalibratedCausalLM.from_pretrained(name).score(fresh) for name in (head_folder, tmp_path / "new"))
    moved = (sum(after) - sum(before)) / 30 * (1 if label else -1)
    assert 0.02 < moved < 0.4
    assert max(after) - min(after) > 0.3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("answer --model {backbone} --data {no_question} --out {tmp}/o.csv", "no `question` column"),
        (
            "answer --model {tmp}/missing/model --data {rows} --out {tmp}/o.csv",
            "Give a local folder or the id",
        ),
        (
            "answer --model {head} --backbone {other} --data {rows} --out {tmp}/o.csv",
            "its weights are different",
        ),
        ("answer --model {head} --data {rows} --out {rows}", "--force"),
        ("answer --model {head} --data {rows} --out {tmp}/o.csv --instruction Hi", "only with the prompt"),
        ("answer --model {backbone} --data {rows} --out {tmp}/o.csv --min-confidence 0.5", "needs a head"),
        ("score --model {backbone} --data {rows} --out {tmp}/o.csv", "plain backbone"),
        ("fit --model {backbone} --data {one_class} --out {tmp}/h", "one class"),
        ("fit --model {backbone} --data {rows} --out {tmp}", "holds no head"),
        ("fit --model {backbone} --data {rows} --out {other} --force", "holds another model"),
        ("fit --data {rows} --out {tmp}/h", "Give --model"),
        ("fit --model {backbone} --data {rows} --out {tmp}/h --gamma -1", "gamma"),
        ("adapt --model {backbone} --data {rows} --out {tmp}/h", "--source"),
        ("recalibrate --model {head} --data {rows} --out {head}", "also an input"),
    ],
)
def test_a_mistake_says_what_to_do(tmp_path, backbone_folder, head_folder, capsys, words, message):
    names = {
        "tmp": tmp_path,
        "backbone": backbone_folder,
        "head": shutil.copytree(head_folder, tmp_path / "head"),
        "other": save_backbone(tmp_path / "other", seed=1),
        "rows": saved(labelled_rows(8), tmp_path / "rows.csv"),
        "no_question": saved([{"text": "ba?"}], tmp_path / "text.csv"),
        "one_class": saved([{**row, "correct": False} for row in labelled_rows(8)], tmp_path / "wrong.csv"),
    }
    assert main([word.format(**names) for word in words.split()]) == 2
    assert message in capsys.readouterr().err
    assert weights(names["head"]) == weights(head_folder)
    assert not (tmp_path / "h").exists()


@pytest.mark.parametrize("command", ["fit", "adapt", "answer"])
def test_flags_are_never_abbreviated(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([command, "--model", "m", "--data", "d.csv", "--out", "o", "--lim", "3"])
    assert "--lim" in capsys.readouterr().err
