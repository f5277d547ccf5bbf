"""An answer that is read while it is generated."""

from collections.abc import Callable, Generator
from typing import Self

from rapcal_hf.core.answer import Answer
from rapcal_hf.errors import HeadError


class AnswerStream:
    """Iterates over the pieces of an answer's text. `close`, or the end of a `with` block, cancels the rest.

    Attributes:
        answer: The whole `Answer`, with its confidence, once the last piece has been read. None until then.
    """

    def __init__(self, pieces: Generator[str, None, Answer], is_valid: Callable[[], bool]) -> None:
        self._pieces, self._is_valid = pieces, is_valid
        self.answer: Answer | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        if self.answer is None and not self._is_valid():
            raise HeadError("The model's head has changed since this stream began. Switch back, or start another.")
        try:
            return next(self._pieces)
        except StopIteration as end:
            self.answer = self.answer or end.value
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop generating."""
        self._pieces.close()
