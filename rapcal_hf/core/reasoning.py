"""The tags around a model's reasoning tokens, and the final answer that follows them."""

import re

_FINAL_CHANNEL = "<|channel|>final"

# The tag that opens reasoning, and what closes it so that the answer can follow.
REASONING_TAGS = {
    "<think>": "</think>",  # DeepSeek, Qwen, GLM and most others
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",  # EXAONE
    "<reasoning>": "</reasoning>",
    "[THINK]": "[/THINK]",  # Mistral
    "<seed:think>": "</seed:think>",
    "◁think▷": "◁/think▷",  # Kimi
    "<|begin_of_thought|>": "<|end_of_thought|>",  # OpenThinker
    "<|START_THINKING|>": "<|END_THINKING|>",  # Command
    "<|inner_prefix|>": "<|inner_suffix|>",  # Apertus
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>analysis": f"<|end|><|start|>assistant{_FINAL_CHANNEL}<|message|>",  # gpt-oss
}

# Decoded without its special tokens, gpt-oss reads "analysisWe need to answer.assistantfinalParis".
_UNTAGGED_OPENING, _UNTAGGED_CLOSING = r"\Aanalysis(?=[A-Z][a-z]*:? )", "assistantfinal"
_OPENING = re.compile("|".join([*map(re.escape, REASONING_TAGS), _UNTAGGED_OPENING]))
_CLOSING = re.compile(
    "|".join(map(re.escape, [*REASONING_TAGS.values(), _UNTAGGED_CLOSING]))
    + rf"|{re.escape(_FINAL_CHANNEL)}(?: ?<\|constrain\|>\w+)?<\|message\|>"
)
# Some models put tags around the answer too.
_ANSWER_OPENING = re.compile(r"\s*(?:<answer>|<response>|<\|begin_of_solution\|>|<\|START_RESPONSE\|>)")
_ANSWER_CLOSING = re.compile(r"</answer>|</response>|<\|end_of_solution\|>|<\|END_RESPONSE\|>")
_END_OF_CHANNEL = re.compile(r"<\|(?:return|end)\|>")


def end_of_reasoning(text: str) -> int:
    """Return where the last closing tag ends, or 0 if there is none."""
    return max((closing.end() for closing in _CLOSING.finditer(text)), default=0)


def final_answer_span(text: str) -> tuple[int, int]:
    """Return where the final answer starts and ends in `text`, without the space around it.

    It follows the last closing tag, whose opening tag a chat template may have put in the prompt. Reasoning
    that was cut off before its closing tag is no answer.
    """
    start = end_of_reasoning(text)
    ends = [_OPENING.search(text, start)]
    if start:
        ends.append(_END_OF_CHANNEL.search(text, start))
        if wrapped := _ANSWER_OPENING.match(text, start):
            start = wrapped.end()
            ends.append(_ANSWER_CLOSING.search(text, start))
    answer = text[start : min((end.start() for end in ends if end), default=len(text))]
    start += len(answer) - len(answer.lstrip())
    return start, start + len(answer.strip())


def final_answer(text: str) -> str:
    """Return `text` without its reasoning.

    >>> final_answer("<think>Lyon? No.</think> Paris")
    'Paris'
    >>> final_answer("<thinking>It may be Paris, but")
    ''
    """
    start, end = final_answer_span(text)
    return text[start:end]


def opens_reasoning(text: str) -> bool:
    """Whether a reply begins with reasoning."""
    return bool(_OPENING.match(text.lstrip()))


def has_reasoning(text: str) -> bool:
    """Whether `text` holds a tag that opens or closes reasoning."""
    return bool(_OPENING.search(text) or _CLOSING.search(text))


def closing_tag(prompt: str) -> str | None:
    """Return what closes the reasoning that `prompt` opens at its very end, or None if it opens none there.

    >>> closing_tag("Assistant: <think>\\n"), closing_tag("Assistant: <think></think>")
    ('</think>', None)
    """
    end = prompt.rstrip().removesuffix("<|message|>")
    return next((closing for opening, closing in REASONING_TAGS.items() if end.endswith(opening)), None)
