import os

import pytest

from rapcal_hf.baselines.caching import CachingBackend
from rapcal_hf.data import Table
from rapcal_hf.tasks import Task
from tests.support.tiny import tiny_model

ROW = {"question": "Capital of Peru?", "choices": ["Lima", "Cusco"], "language": "es"}


@pytest.mark.parametrize(
    ("row", "column", "is_reused"),
    [(Task.named("choice").shown(ROW), "choices", True), (ROW, "choices", False), (ROW, "language", False)],
    ids=["listed options", "unlisted options", "another column"],
)
def test_a_tasks_column_is_part_of_the_key_unless_it_is_the_listed_options(tmp_path, row, column, is_reused):
    def compute(_):
        return [os.urandom(8).hex()]

    backend = CachingBackend(None, tiny_model().backbone.config, tmp_path)
    stored = backend.per_row(Table([row]), compute, "pass")
    assert (backend.per_row(Table([row]), compute, "pass", columns=[column]) == stored) is is_reused
