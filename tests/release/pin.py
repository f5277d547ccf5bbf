"""Pin a release: tiny files that it saved, with the numbers that they give.

Run it in the checkout that is to be pinned. If that is an older one, name this one too:

    python -m tests.release.pin
    PYTHONPATH=path/to/this/checkout python -m tests.release.pin

It writes `tests/release/VERSION/` and `tests/heads/released/vFORMAT/`, and never replaces what is there.
"""

import argparse
import json
import shutil
import tempfile
from functools import partial
from pathlib import Path

import rapcal_hf
from rapcal_hf.calibration import load_calibrator
from rapcal_hf.heads.config import FORMAT_VERSION
from tests.release import saved


def write_json(path, content):
    """A line for each entry of the second level: short enough to read, and a change shows in a diff."""

    def lines(value, level):
        if level == 2 or not isinstance(value, dict) or not value:
            return json.dumps(value)
        entries = (f"{' ' * (level + 1)}{json.dumps(key)}: {lines(item, level + 1)}" for key, item in value.items())
        return "{\n" + ",\n".join(entries) + f"\n{' ' * level}}}"

    path.write_text(lines(content, 0) + "\n")


def pin_heads(folder):
    folder.mkdir(exist_ok=True)
    path = folder / "results.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    of_tasks = {task: partial(saved.task_head, task) for task in saved.TASK_SETTINGS}
    of_tasks["own_options"] = saved.own_options_head
    newer = {"stacked": saved.stacked_head, "copied": saved.copied_head}
    for name, make in {**saved.HEAD_MAKERS, **of_tasks, **newer}.items():
        if not (folder / name).exists():
            make().save_pretrained(folder / name)
            drop_card(folder / name)
        measure = saved.task_head_results if name in of_tasks else saved.head_results
        results.setdefault(name, measure(folder / name))
    write_json(path, results)


def drop_card(folder):
    for name in ("README.md", "reliability.png"):
        (folder / name).unlink(missing_ok=True)


def pin_release(folder):
    folder.mkdir()
    saved.fitted_calibrator().save(folder / "calibrator.json")
    results = {"calibrator": saved.calibrator_results(load_calibrator(folder / "calibrator.json"))}
    for stage in ("fit", "adapt"):
        with tempfile.TemporaryDirectory() as run:
            trainer = saved.new_trainer(stage, run, save_steps=saved.CHECKPOINT_STEP, save_total_limit=None)
            trainer.train()
            checkpoint = Path(run, f"checkpoint-{saved.CHECKPOINT_STEP}")
            drop_card(shutil.copytree(checkpoint, folder / f"{stage}_checkpoint"))
        results[stage] = saved.trainer_results(trainer)
    write_json(folder / "results.json", results)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--heads-only", action="store_true", help="pin a new format of heads, between releases")
    args = parser.parse_args()
    print(f"Pinning {Path(rapcal_hf.__file__).parent}")
    pin_heads(saved.HEADS / f"v{FORMAT_VERSION}")
    if not args.heads_only:
        pin_release(Path(__file__).with_name(rapcal_hf.__version__))


if __name__ == "__main__":
    main()
