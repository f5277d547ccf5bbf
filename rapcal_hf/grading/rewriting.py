"""Tables of regular expressions, each with what replaces it."""

import re
from collections.abc import Callable, Sequence

Rewrites = Sequence[tuple[str, str | Callable[[re.Match[str]], str]]]


def rewrite(text: str, rewrites: Rewrites) -> str:
    """Apply each of `rewrites` in turn."""
    for pattern, replacement in rewrites:
        text = re.sub(pattern, replacement, text)
    return text
