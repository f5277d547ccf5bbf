import json

import pytest

from rapcal_hf import CalibrationHead
from rapcal_hf.tasks import Task
from studies.builtin import field_sets, fields
from studies.builtin.alterations import ALL, altered

TASK = Task.named("json")


@pytest.fixture(scope="module")
def documents():
    return field_sets.documents()


def test_each_documents_gold_fits_its_schema(documents):
    assert [row["id"] for row in documents if TASK.flags(row, json.dumps(row["fields"]))] == []


def test_the_altered_fields_are_the_wrong_ones(documents):
    kinds = set()
    for row in altered(documents, (0, 1, 3), ALL):
        spans = TASK.spans(row, row["prediction"])
        wrong = {span.name for span, label in zip(spans, TASK.span_labels(row, spans), strict=True) if not label}
        assert wrong == set(row["altered"])
        kinds.update(row["altered"].values())
    assert kinds == set(ALL)


def test_the_recipe_makes_a_head_like_the_shipped_one(documents):
    rows = altered(documents[:30], (0, 2), ALL)
    head, shipped = fields.trained({"Model-written documents": rows}), CalibrationHead.from_pretrained("builtin:json")
    assert list(head.config.readers) == list(shipped.config.readers)
    assert head.config.training["datasets"] == [
        {"name": "Model-written documents", "license": "Apache-2.0", "rows": 60}
    ]
    labels, confidences = fields.judged_fields(head, altered(documents[30:40], (2,))).T
    assert confidences[labels == 0].mean() < confidences[labels == 1].mean() - 0.2
