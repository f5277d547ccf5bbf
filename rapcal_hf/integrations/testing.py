"""An assertion for test suites."""

from collections.abc import Iterator, Sequence

from rapcal_hf.core.answer import Answer, check_threshold
from rapcal_hf.core.passages import EMPTY_CONTEXT
from rapcal_hf.core.span import Span
from rapcal_hf.data.plain import show
from rapcal_hf.errors import InputError
from rapcal_hf.tasks.task import UNREAD_LANGUAGE

# With one of these a high confidence would mean nothing.
_UNJUDGED = frozenset({EMPTY_CONTEXT, UNREAD_LANGUAGE})


def assert_supported(result: Answer | Sequence[Answer], min_confidence: float = 0.5) -> None:
    """Raise `AssertionError`, with each doubtful sentence or field and its evidence, unless all are supported.

    A reply that could not be judged, for lack of a context or because of its language, fails too.

    >>> assert_supported(Answer("It is $8.", 0.04, None, spans=(Span(0, 9, "It is $8.", confidence=0.04),)))
    Traceback (most recent call last):
    AssertionError: The reply has 1 of 1 spans below 0.5:
      0.040  'It is $8.'

    Args:
        result: What `check` or `review` returned, for one reply or many.
        min_confidence: The least confidence of each span. That of a whole reply falls with its length.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line.
    check_threshold(min_confidence, None)
    answers = result if isinstance(result, Sequence) else [result]
    if not answers or not all(isinstance(answer, Answer) and answer.spans for answer in answers):
        raise InputError(f"Expected what check(reply, context=...) returned, found {show(result)}.")
    lines = []
    for index, answer in enumerate(answers):
        doubtful = [span for span in answer.spans if (span.confidence or 0) < min_confidence]
        name = "The reply" if answer is result else f"The reply at index {index}"
        flags = f" (flags: {', '.join(answer.flags)})" if answer.flags else ""
        if doubtful:
            lines.append(f"{name} has {len(doubtful)} of {len(answer.spans)} spans below {min_confidence}{flags}:")
            lines += (line for span in doubtful for line in _described(span))
        elif not _UNJUDGED.isdisjoint(answer.flags):
            lines.append(f"{name} could not be judged{flags}: {answer.text!r}")
    if lines:
        raise AssertionError("\n".join(lines))


def _described(span: Span) -> Iterator[str]:
    yield f"  {span.confidence or 0:.3f}  {f'{span.name}: ' if span.name else ''}{span.text!r}"
    if span.error:
        yield f"         {span.error}"
    for place in span.evidence or ():
        yield f"         evidence in passage {place.passage}: {place.text!r}"
    if span.evidence == []:
        yield "         no evidence"
