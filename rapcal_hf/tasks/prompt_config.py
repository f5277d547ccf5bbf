"""How a question becomes a prompt. A head is valid only with the prompt that it was trained on."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rapcal_hf.errors import InputError

PLACEHOLDER = re.compile(r"\{(question|context)\}")

_EXAMPLES = (
    ("How many legs does a spider have?", "eight"),
    ("What is the capital of Peru?", "Lima"),
    ("Who wrote the novel Frankenstein?", "Mary Shelley"),
    ("What do bees collect from flowers to make honey?", "nectar"),
    ("In what year did the Berlin Wall fall?", "1989"),
)


@dataclass(frozen=True)
class PromptConfig:
    """The prompt and the limits of an answer.

    Args:
        instruction: Opens the prompt; the system message in a chat. May be empty.
        examples: Worked `(question, answer)` pairs, or mappings with those two keys.
        template: Holds `{question}` and, optionally, `{context}`; other braces are plain text. In a chat,
            a last line without a placeholder opens the assistant's turn.
        use_chat_template: By default, whenever the tokenizer has one.
        max_new_tokens: The longest answer. A longer one is cut and flagged `truncated`.
        stop_at_newline: Whether a line break ends the answer.
        max_thinking_tokens: The extra budget of a model that opens a `<think>` block.
    """

    instruction: str = "Answer each question with a short phrase."
    examples: Sequence[Any] = _EXAMPLES
    template: str = "Question: {question}\nAnswer:"
    use_chat_template: bool | None = None
    max_new_tokens: int = 16
    stop_at_newline: bool = True
    max_thinking_tokens: int = 1024

    def __post_init__(self) -> None:
        object.__setattr__(self, "examples", tuple(_pair(example) for example in self.examples))
        if "{question}" not in self.template:
            raise InputError(f"The template must contain {{question}}, but it is {self.template!r}.")
        if self.max_new_tokens < 1:
            raise InputError(f"max_new_tokens must be at least 1, but it is {self.max_new_tokens}.")


def _pair(example: Any) -> tuple[str, str]:
    pair = (example.get("question"), example.get("answer")) if isinstance(example, Mapping) else example
    if not isinstance(pair, list | tuple) or len(pair) != 2 or not all(isinstance(s, str) for s in pair):
        raise InputError(f"An example must be a question and its answer, both text, but one is {example!r}.")
    return pair[0], pair[1]
