"""Separate a reasoning model's final answer from its `<think>` block."""

_OPEN, _CLOSE = "<think>", "</think>"


def final_answer_span(text: str) -> tuple[int, int]:
    """Return where the final answer starts and ends in `text`, without the space around it.

    It follows the last `</think>`, whose opening tag a chat template may have put in the prompt. Thinking
    that was cut off before its closing tag is no answer.
    """
    closed = text.rfind(_CLOSE)
    start = 0 if closed < 0 else closed + len(_CLOSE)
    reopened = text.find(_OPEN, start)
    answer = text[start:] if reopened < 0 else text[start:reopened]
    start += len(answer) - len(answer.lstrip())
    return start, start + len(answer.strip())


def final_answer(text: str) -> str:
    """Return `text` without its reasoning.

    >>> final_answer("<think>Lyon? No.</think> Paris")
    'Paris'
    """
    start, end = final_answer_span(text)
    return text[start:end]
