"""Random commands in one folder, some of them killed, lose no mark and no finished result."""

import random
from pathlib import Path

import pytest

from rapcal_hf import workflows
from rapcal_hf.cli import main
from rapcal_hf.data import read_table, write_table
from rapcal_hf.heads.fingerprint import read_fingerprint
from rapcal_hf.heads.storage import find_head
from rapcal_hf.training.checkpoints import read_run, whole_checkpoints
from tests.support.kills import Killed, Watch
from tests.support.serving import api_rows

FILES, HEADS = ["a.csv", "b.jsonl", "c.xlsx"], ["one", "two"]
TABLES = [*FILES, *(f"{head}/{name}.jsonl" for head in HEADS for name in ("held_out", "scored"))]
NOTE = "Ask Ann first."


def present(paths):
    return [path for path in paths if Path(path).exists()]


def random_command(draw):
    data, head = f"--data {draw.choice(present(TABLES))}", draw.choice(finished_heads())
    to_table, to_head = f"--out {draw.choice(FILES * 2 + present(TABLES))}", f"--out {draw.choice(HEADS)}"
    limit = draw.choice(["", "", "--limit 20"])
    return draw.choice(
        [
            f"score --model {head} {data} {limit} {to_table}",
            f"score --model {head} {data} {to_table}",
            f"grade {data} {limit} {to_table}",
            f"pick --n 8 {data} {to_table}",
            f"fit {data} {to_head} {draw.choice(['', '--save_steps 2', '--seed 1'])}",
            f"calibrate {data} {limit} {to_head}",
            f"recalibrate --model {head} {data} {to_head}",
        ]
    )


def finished_heads():
    return [head for head in HEADS if Path(head).is_dir() and find_head(head)]


def mark_a_row(draw):
    """As a person does: a blank row gets a mark that is nowhere else."""
    path = draw.choice(present(TABLES))
    rows, known = read_table(path).rows, {question for question, _ in marks()}
    if blank := [row for row in rows if row["question"] not in known]:
        draw.choice(blank)["correct"] = draw.random() < 0.5
        write_table(rows, path)


def marks():
    finished_heads()  # Reading a head finishes the saving that a kill cut short.
    rows = (row for path in present(TABLES) for row in read_table(path))
    return {(row["question"], row["correct"]) for row in rows if row.get("correct") is not None}


def state():
    heads = finished_heads()
    return {
        "marks": marks(),
        "results": {*present(FILES), *heads},
        "cards": {head for head in heads if NOTE in Path(head, "README.md").read_text()},
        "kept checkpoints": {head for head in HEADS for one in whole_checkpoints(head) if read_run(one)["kept"]},
    }


def results():
    """Each is read to its end, so one that is cut short or damaged fails."""
    return {
        **{path: read_table(path).rows for path in present(FILES)},
        **{h: read_fingerprint(h) for h in finished_heads()},
    }


@pytest.mark.parametrize("seed", range(6))
def test_random_commands_lose_nothing(seed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    draw, outcomes = random.Random(seed), []
    write_table([{**row, "correct": row["correct"] if n % 2 else None} for n, row in enumerate(api_rows(60))], "a.csv")
    workflows.fit("a.csv", out="one", disable_tqdm=True)
    for _ in range(40):
        if draw.random() < 0.3:
            mark_a_row(draw)
        if draw.random() < 0.03:
            with Path(draw.choice(finished_heads()), "README.md").open("a") as card:
                card.write(NOTE)
        command, before, earlier = random_command(draw).split(), state(), results()
        try:
            with Watch(draw.randrange(draw.choice([8, 60])) if draw.random() < 0.4 else None):
                outcome = main(command)
        except Killed:
            outcome = "killed"
        outcomes.append(outcome)
        after, out = results(), command[command.index("--out") + 1]
        assert not {name: before[name] - kept for name, kept in state().items() if before[name] - kept}, command
        assert all(after[name] == value for name, value in earlier.items() if name != out or outcome == 2), command
        if outcome == 0:
            assert main(command) == 0, (command, capsys.readouterr().err)
            assert results() == after, command
    assert {0, 2, "killed"} == set(outcomes)
