"""Every Python example of the docs runs, on the tiny models and files of `workspace`."""

import re
import shutil
from contextlib import ExitStack

import pytest

from rapcal_hf import CalibratedCausalLM
from rapcal_hf.data import sample
from rapcal_hf.tasks import registry
from tests.support.docs import PAGES, code_blocks, run_in_order
from tests.support.serving import served

EXAMPLES = {page.name: blocks for page in PAGES if (blocks := code_blocks(page.read_text(), "python"))}
SERVER = re.compile(r"""https?://[^/"'\s]+""")


@pytest.fixture
def _as_a_reader(workspace, tmp_path, monkeypatch):
    def labelled_instead(name, sample_path=sample.sample_path):
        """A random model gets every bundled question wrong, and no head can be fitted on that."""
        assert sample_path(name).exists()
        return workspace / "labelled.csv"

    monkeypatch.chdir(shutil.copytree(workspace, tmp_path / "workspace"))
    monkeypatch.setattr(sample, "sample_path", labelled_instead)
    tasks = registry.task_classes()
    yield
    for task in tasks:  # An example may define a task under a name that other tests use.
        registry.register(task)


@pytest.mark.usefixtures("_as_a_reader", "real_minimum")
@pytest.mark.parametrize("page", EXAMPLES)
def test_a_pages_examples_run(page):
    blocks = EXAMPLES[page]
    with ExitStack() as stack:
        if any(map(SERVER.search, blocks)):
            server = stack.enter_context(served("head", min_confidence=0.3))
            blocks = [SERVER.sub(server.url, block) for block in blocks]
        # A fragment may go on from the README's `model`.
        run_in_order(blocks, page, model=CalibratedCausalLM.from_pretrained("head"))


def test_the_readme_has_an_example():
    assert "README.md" in EXAMPLES
