"""Pin the results and the unfinished work that a release leaves behind, with the numbers that they give.

    python -m tests.release.pin_work tests/release/NAME

To pin an older checkout, copy this folder into it and run the command there. A pin is never edited.
"""

import argparse
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

from tests.release import work
from tests.release.pin import drop_card, write_json


def pin_command(name, folder):
    """Keep what a stopped run leaves. Returns the numbers of an unbroken run, and the work that is left."""
    folder.mkdir()
    with chdir(folder), work.counting_work(stop=True):
        work.COMMANDS[name]()
    for checkpoint in folder.glob("out/checkpoint-*"):
        drop_card(checkpoint)
    with tempfile.TemporaryDirectory() as unbroken, chdir(unbroken), work.counting_work() as whole:
        numbers = work.COMMANDS[name]()
    with (
        tempfile.TemporaryDirectory() as copy,
        chdir(shutil.copytree(folder, copy, dirs_exist_ok=True)),
        work.counting_work() as left,
    ):
        work.COMMANDS[name]()
    return {"numbers": numbers, "whole": +whole, "left": +left}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder.resolve()
    folder.mkdir()
    results = {name: pin_command(name, folder / name) for name in work.COMMANDS}
    with chdir(folder):
        work.write_tables()
        results["table"] = work.table_results("scored.jsonl")
        work.write_log()
        results["log"] = work.log_results("log.jsonl")
        for name in work.THRESHOLD_HEADS:
            work.write_marked_sample(name)
            results[f"threshold {name}"] = work.threshold_results(f"marked_{name}.csv", name)
    (folder / "calibrate").mkdir()
    with chdir(folder / "calibrate"):
        work.write_labelled_rows()
        work.calibrate()
        Path("out/reliability.png").unlink()
    write_json(folder / "work.json", results)


if __name__ == "__main__":
    main()
