"""The keys under which slow or paid work is stored.

A key names what changes the result and nothing else: no path, batch size or file format, and no whole object, whose
fields may grow. To change what a key holds, raise `VERSION` and keep the earlier form, as `keys_v1.py` does.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import torch

VERSION = 2


class Key(NamedTuple):
    """The key of one kind of work.

    Attributes:
        kind: A word for the work, which its files' names show.
        parts: JSON values of all that shapes the results besides the rows.
        v1: The key that the same work had in version 1. What is stored under it is still used.

    >>> Key("answers", ["small", 0.7]).name
    'v2-answers-0a2efcdcf39f5ab3'
    """

    kind: str
    parts: object
    v1: str | None = None

    @property
    def name(self) -> str:
        return f"v{VERSION}-{self.kind}-{digest_of(self.parts)[:16]}"


def digest_of(settings: object, tensors: Mapping[str, "torch.Tensor"] | None = None) -> str:
    """A cache key for JSON values, in which the order of a mapping's keys does not count, and for tensors."""
    found = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for tensor in (tensors or {}).values():
        found.update(tensor.detach().float().cpu().numpy().tobytes())
    return found.hexdigest()


def digest(*values: object) -> str:
    """A cache key for rows, with their columns in order. A value that is not JSON counts by its `repr`."""
    return hashlib.sha256("".join(json.dumps(value, default=repr) for value in values).encode()).hexdigest()
