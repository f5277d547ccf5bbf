"""Kill `answer`, `score`, `fit` and `adapt` with SIGKILL at random moments, and check what they leave.

    python scripts/kill_and_resume.py --kills 42

Each trial starts with an earlier result in the output's place. It is survived if, after the kill, the output
is still the earlier result or already the new one, and if a rerun gives an unbroken run's result: a head byte
for byte, and a table with the same text and with numbers within 1e-4. A rerun starts with an empty prefix cache,
which changes the rounding, so the results that are the same byte for byte are counted too.

The models are the tests' tiny ones. Runs are forked from this process, so it needs Linux.
"""

import argparse
import gc
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

# A process that has started threads cannot be forked safely.
os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from rapcal_hf.cli import main as rapcal
from rapcal_hf.data import read_table, write_table
from rapcal_hf.errors import RapcalError
from rapcal_hf.heads import storage
from tests.support.tiny import labelled_rows, questions, save_backbone, scored_rows

RESULT_FILES = (storage.CONFIG_FILE, storage.WEIGHTS_FILE, storage.ADAPTER_FILES[1], storage.HELD_OUT_FILE)


def prepare(folder: Path) -> dict[str, list[str]]:
    """Write the backbone, the data and the earlier results. Return each job's command, without `--out`."""
    backbone, head = save_backbone(folder / "backbone"), str(folder / "earlier")
    tables = {
        "earlier.csv": [{"id": "earlier"}],
        # Three chunks each.
        "asked.jsonl": [{"question": question[:11]} for question in questions(1030)],
        "answered.jsonl": [{**row, "question": row["question"][:11]} for row in labelled_rows(1030)],
        "labelled.jsonl": labelled_rows(40),
        "scored.jsonl": scored_rows(32),
    }
    for name, rows in tables.items():
        write_table(rows, folder / name)

    def command(name: str, model: str, data: str, flags: str = "") -> list[str]:
        return [name, "--model", model, "--data", str(folder / data), *flags.split()]

    short = "--examples none --max-new-tokens 2"
    lora = f"{short} --use_peft --lora_r 2 --lora_dropout 0.1 --learning_rate 0.01"
    with redirect_stdout(sys.stderr):  # This also imports, once, what the children need.
        if rapcal([*command("fit", backbone, "scored.jsonl", short), "--out", head]):
            sys.exit("Could not fit the first head.")
    return {
        "answer": command("answer", head, "asked.jsonl"),
        "score": command("score", head, "answered.jsonl"),
        "fit": command("fit", backbone, "labelled.jsonl", f"{short} --em_cycles 3"),
        "fit, LoRA": command("fit", backbone, "labelled.jsonl", f"{lora} --em_cycles 3"),
        "fit, paper": command("fit", backbone, "labelled.jsonl", f"{lora} --preset paper --save_steps 3"),
        "adapt": [*command("adapt", backbone, "labelled.jsonl", f"{short} --save_steps 4"), "--source", head],
        "adapt, LoRA": command("adapt", backbone, "scored.jsonl", f"{lora} --save_steps 3"),
    }


def run(command: Sequence[str], out: Path, kill_after: float | None = None) -> int:
    """Run a command in a child process. Return its exit code, which is minus the signal that ended it."""
    child = os.fork()
    if child == 0:
        status = 1
        try:
            log = os.open(out.parent / "log.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            os.dup2(log, 1), os.dup2(log, 2)
            status = rapcal([*command, "--out", str(out)])
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(status)
    if kill_after is not None:
        time.sleep(kill_after)
        os.kill(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def place_for(command: Sequence[str], folder: Path) -> Path:
    """A new output path that holds the earlier result."""
    place = Path(tempfile.mkdtemp(dir=folder))
    if command[0] in ("answer", "score"):
        return Path(shutil.copy(folder / "earlier.csv", place / "out.csv"))
    return Path(shutil.copytree(folder / "earlier", place / "head"))


def result(out: Path) -> object:
    if out.is_file():
        return out.read_bytes()
    try:
        storage.require_head(out)
    except RapcalError as error:
        return str(error)
    return {name: (out / name).read_bytes() for name in RESULT_FILES if (out / name).exists()}


def same_rows(out: Path, reference: Path) -> bool:
    if not out.is_file():
        return False
    found, expected = (
        [(name, value) for row in read_table(path) for name, value in row.items()] for path in (out, reference)
    )
    return len(found) == len(expected) and all(
        name == other and (a == b or (isinstance(a, float) and isinstance(b, float) and abs(a - b) <= 1e-4))
        for (name, a), (other, b) in zip(found, expected, strict=True)
    )


def try_kills(command: Sequence[str], folder: Path, kills: int, draw: random.Random) -> Counter[str]:
    reference = place_for(command, folder)
    earlier, start = result(reference), time.monotonic()
    if run(command, reference):
        sys.exit(f"The unbroken run failed:\n{(reference.parent / 'log.txt').read_text()}")
    seconds, expected = time.monotonic() - start, result(reference)
    counts: Counter[str] = Counter()
    while counts["kills"] < kills:
        out, delay = place_for(command, folder), draw.uniform(0, seconds)
        if run(command, out, delay) == 0:
            seconds = delay  # It had finished, so this was no kill.
            continue
        whole = result(out) in (earlier, expected)
        finished = whole and run(command, out) == 0
        identical = finished and result(out) == expected
        survived = identical or (finished and same_rows(out, reference))
        log = (out.parent / "log.txt").read_text()
        counts.update(kills=1, survived=int(survived), identical=int(identical), resumed=int("Resuming from" in log))
        if not survived:
            print(f"{'Another result' if whole else 'A damaged result'} after a kill:\n{log}", file=sys.stderr)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=42, help="in all, shared among the jobs (default: 42)")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    draw, total = random.Random(args.seed), Counter[str]()
    with tempfile.TemporaryDirectory() as temporary:
        jobs = prepare(Path(temporary))
        gc.freeze()  # Otherwise each child would copy the memory that its garbage collector visits.
        for index, (name, command) in enumerate(jobs.items()):
            counts = try_kills(command, Path(temporary), len(range(index, args.kills, len(jobs))), draw)
            print(
                f"{name:<12} survived {counts['survived']} of {counts['kills']}, {counts['identical']} byte for byte",
                flush=True,
            )
            total += counts
    print(f"Survived {total['survived']} of {total['kills']}; {total['resumed']} resumed from a chunk or checkpoint.")
    sys.exit(total["survived"] < total["kills"])


if __name__ == "__main__":
    main()
