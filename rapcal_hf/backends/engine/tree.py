"""Which tokens have been run, after which others, and in which slot their keys and values lie."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from itertools import islice

_ROOT = -1


class PrefixTree:
    """A slot for each distinct beginning of a row, so that rows which start alike share their slots.

    A row holds a *path*: the slots of its first tokens. Slots that no path holds are kept as a cache. Once there
    are `capacity` slots, a new token takes the one that has been idle for longest.

    >>> tree, first, second = PrefixTree(capacity=8), [], []
    >>> for path, tokens in (first, [5, 6, 7]), (second, [5, 6, 9]):
    ...     for token in tokens:
    ...         tree.extend(path, token)
    >>> first, second
    ([0, 1, 2], [0, 1, 3])
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._slots: dict[tuple[int, int], int] = {}  # By the slot before and the token.
        self._edges: list[tuple[int, int]] = []
        self._holders: list[int] = []
        self._idle: OrderedDict[int, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._edges)

    @property
    def held(self) -> int:
        """The number of slots that lie on some row's path."""
        return len(self._edges) - len(self._idle)

    def find(self, path: Sequence[int], token: int) -> int | None:
        """The slot of `token` after `path`, if it has one."""
        return self._slots.get((path[-1] if path else _ROOT, token))

    def known(self, tokens: Sequence[int]) -> int:
        """How many of the first `tokens` have a slot."""
        slot = _ROOT
        for count, token in enumerate(tokens):
            if (slot, token) not in self._slots:
                return count
            slot = self._slots[slot, token]
        return len(tokens)

    def extend(self, path: list[int], token: int) -> None:
        """Add the slot of `token` to `path`. If the slot is new, the caller must fill it."""
        edge = (path[-1] if path else _ROOT, token)
        slot = self._slots.get(edge)
        if slot is None:
            slot = self._slots[edge] = self._take_slot(edge)
        elif not self._holders[slot]:
            del self._idle[slot]
        self._holders[slot] += 1
        path.append(slot)

    def trim(self, path: list[int], length: int = 0) -> None:
        """Let go of all but the first `length` slots of `path`."""
        # From the end, so that a token is evicted only after all that follow it.
        while len(path) > length:
            slot = path.pop()
            self._holders[slot] -= 1
            if not self._holders[slot]:
                self._idle[slot] = None

    def shrink(self, size: int, paths: Iterable[list[int]]) -> list[int]:
        """Forget idle slots beyond `size`. Return the others, which are numbered anew, also in the `paths`."""
        gone = set(islice(self._idle, max(0, len(self) - size)))
        kept = [slot for slot in range(len(self)) if slot not in gone]
        new = {slot: place for place, slot in enumerate(kept)} | {_ROOT: _ROOT}
        self._edges = [(new[before], token) for before, token in map(self._edges.__getitem__, kept)]
        self._slots = {edge: slot for slot, edge in enumerate(self._edges)}
        self._holders = [self._holders[slot] for slot in kept]
        self._idle = OrderedDict.fromkeys(new[slot] for slot in self._idle if slot in new)
        for path in paths:
            path[:] = [new[slot] for slot in path]
        return kept

    def _take_slot(self, edge: tuple[int, int]) -> int:
        if self._idle and len(self._edges) >= self.capacity:
            slot, _ = self._idle.popitem(last=False)
            del self._slots[self._edges[slot]]
            self._edges[slot] = edge
            return slot
        self._edges.append(edge)
        self._holders.append(0)
        return len(self._edges) - 1
