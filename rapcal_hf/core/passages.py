"""The texts of a row that can support its reply."""

import re

from rapcal_hf.core.rows import Row

EMPTY_CONTEXT = "empty_context"
# The roles under which logs keep what a tool returned.
TOOL_ROLES = ("tool", "function", "ipython")
_POLICY_ROLES = ("system", "developer")
# A user's turn of this many characters holds a pasted text. A shorter one is a question, and its claims prove nothing.
_PASTED = 200
# These set the assistant's manner, and state no fact that a reply could be checked against.
_PERSONA = re.compile(
    r"(?i)(?:you(?: are|'re)|if you (?:do not|don't) know|(?:please )?(?:be|answer|reply|respond|keep|act as"
    r"|(?:do not|don't|never) (?:make (?:\w+ )?up|invent|guess|lie|hallucinate)))\b[^.!?:\n\d]{0,80}"
    r"(?:[.!]\s*|\n\s*|\Z)"
)
_EMPTY_RESULT = re.compile(r'|null|None|""|\[]|{\s*(?:"(?:results|data|items|documents|hits)":\s*\[]\s*)?}')


def passages_in(row: Row) -> list[str]:
    """The texts that a span's evidence counts: each passage of `context`, then one for each of `messages`.

    A turn that is not evidence is empty. A long turn of the user's counts only if nothing was retrieved.

    >>> turns = [{"role": "user", "content": "Is it in stock?"}, {"role": "tool", "content": '{"stock": 3}'}]
    >>> passages_in({"context": "It costs $5.", "messages": turns})
    ['It costs $5.', '', '{"stock": 3}']
    """
    context, turns = row.get("context"), row.get("messages") or ()
    passages = [] if context is None else [context] if isinstance(context, str) else list(context)
    has_retrieved = any(map(str.strip, passages)) or any(turn["role"] in TOOL_ROLES for turn in turns)
    for turn in turns:
        text = turn.get("content") or ""
        is_pasted = turn["role"] == "user" and len(text) >= _PASTED and not has_retrieved
        passages.append(text if is_pasted or turn["role"] in (*_POLICY_ROLES, *TOOL_ROLES) else "")
    return passages


def has_context(row: Row) -> bool:
    """Whether the row has anything to check a reply against.

    >>> [has_context({"messages": [{"role": "system", "content": text}]}) for text in ("Be brief.", "We open at 9.")]
    [False, True]
    """
    texts, turns = passages_in(row), row.get("messages") or ()
    roles = [""] * (len(texts) - len(turns)) + [turn["role"] for turn in turns]
    stated = (
        _PERSONA.sub("", text) if role in _POLICY_ROLES else text for role, text in zip(roles, texts, strict=True)
    )
    return not all(_EMPTY_RESULT.fullmatch(text.strip()) for text in stated)
