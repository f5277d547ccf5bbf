"""An installed package adds a task with its own input column, with no change in the library."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import rapcal_hf

HERE = Path(__file__).parent


def test_an_installed_task_works_in_every_step(tmp_path):
    source, target = shutil.copytree(HERE / "package", tmp_path / "source"), tmp_path / "installed"
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "--target", target, source], check=True)
    shutil.rmtree(source)
    path = os.pathsep.join(map(str, [target, Path(rapcal_hf.__file__).parents[1]]))
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--basetemp", tmp_path / "work"]
    run = subprocess.run(
        [*command, HERE / "once_installed.py"], env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
