"""The keys of the chat study's recipe."""

from typing import Annotated

from pydantic import Field

from rapcal_hf.benchmark.settings import Count, Name, Settings, Some
from rapcal_hf.data.sample import SOURCE_ROWS


class ReplySet(Settings):
    """Labelled replies to read, or questions with gold for the model to answer.

    Attributes:
        file: Under the data folder.
        model: The backbone, if it is not the study's.
        take: How many values of the column `by` are used, chosen by hash. By default all.
        split_by: The column whose rows stay together in a fold.
        temperature: For the replies that the model generates.
        max_new_tokens: The same.
        from_bundled: Whether to measure the head that has learned from the bundled rows alone.
    """

    file: Name
    model: Name | None = None
    take: Count | None = None
    by: str = "group"
    split_by: str = "group"
    temperature: Annotated[float, Field(ge=0)] = 0
    max_new_tokens: Count | None = None
    from_bundled: bool = True


class Cost(Settings):
    """The questions with passages on which generation is timed, and how long their replies may be."""

    file: Name
    rows: Count = 8
    max_new_tokens: Count = 96
    rounds: Count = 3


class ChatSettings(Settings):
    model: Name
    sets: Some[ReplySet]
    folds: Annotated[int, Field(ge=2, strict=True)] = 5
    bundled_rows: Count = SOURCE_ROWS
    cost: Cost | None = None
