import os
import subprocess
import sys

import pytest

from rapcal_hf.data import write_table


@pytest.mark.skipif(os.name != "posix", reason="needs pipes that break")
def test_a_reader_that_has_gone_ends_the_command_quietly(tmp_path):
    write_table([{"confidence": n / 200, "correct": n > 100} for n in range(200)], tmp_path / "a.csv")
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "rapcal_hf", "evaluate", "--data", tmp_path / "a.csv"]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")
