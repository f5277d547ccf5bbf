"""What a head records of its teachers. It is text for people: nothing is ever imported or called because of it."""

from collections.abc import Iterable
from typing import Literal, TypeAlias, TypedDict

Trust: TypeAlias = Literal["learned", "as it is", "left out"]


class Teaching(TypedDict):
    """One entry of `training["teachers"]`.

    Attributes:
        rows: The target's rows that it was asked about.
        failed: Those of them that it gave no opinion of.
        source_rows: The labelled source rows that it was measured on.
    """

    name: str
    rows: int
    failed: int
    trust: Trust
    source_rows: int


def teaching_report(teachers: Iterable[Teaching]) -> list[str]:
    """A sentence on each teacher, for the terminal and the model card.

    >>> teaching_report([{"name": "samples:5", "rows": 900, "failed": 0, "trust": "learned", "source_rows": 240}])
    ['Teacher samples:5 judged 900 rows. How far to trust it was learned on 240 labelled source rows.']
    """
    return [f"Teacher {teacher['name']} {_work(teacher)}. {_trust(teacher)}." for teacher in teachers]


def _work(teacher: Teaching) -> str:
    judged = f"judged {teacher['rows'] - teacher['failed']:,} rows"
    return f"{judged} and failed on {teacher['failed']:,}" if teacher["failed"] else judged


def _trust(teacher: Teaching) -> str:
    measured = f"{teacher['source_rows']:,} labelled source rows"
    if teacher["trust"] == "learned":
        return f"How far to trust it was learned on {measured}"
    if teacher["trust"] == "left out":
        return "It was left out, because it said the same of every row"
    if teacher["source_rows"]:
        return f"It was taken as it is, because it was nearly always right on {measured}"
    return "It was taken as it is, with no labelled source rows to check it on"
