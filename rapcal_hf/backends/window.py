"""Making a row's passages fit a model's window."""

from collections.abc import Callable

from rapcal_hf.core.prompt_config import join_passages
from rapcal_hf.data import Row

CONTEXT_CUT = "context_truncated"
# The share of a window that is kept for the reply, where a passage could fill it all.
REPLY_SHARE = 1 / 4


def with_shorter_context(row: Row, room: int, count_tokens: Callable[[Row], int]) -> Row:
    """The row with as much of the start of its passages as lets its prompt have `room` tokens, possibly none.

    >>> with_shorter_context({"context": ["abc", "def"]}, 6, lambda row: 2 + len(row["context"]))
    {'context': 'abc'}
    """
    text, overhead = join_passages(row["context"]), count_tokens({**row, "context": ""})
    while text and (length := count_tokens({**row, "context": text})) > room:
        text = text[: max(0, len(text) * (room - overhead) // max(1, length - overhead))].rstrip()
    return {**row, "context": text}
