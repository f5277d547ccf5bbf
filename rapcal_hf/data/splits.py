"""Keys of duplicate and related rows, and splits that keep them on the same side."""

import hashlib
import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from rapcal_hf.data.gold import CHOICE_COLUMNS, choices_of
from rapcal_hf.data.plain import is_blank
from rapcal_hf.data.table import Row, Table, without_columns
from rapcal_hf.errors import InputError

# Cells are of many types, which the table's parsers have checked.
AnyRow = Mapping[str, Any]
Name = TypeVar("Name", str, str | int)
# A held-out row's column for the size of the largest group on either side of the split.
LARGEST_GROUP = "largest_group"
# And for the number of epochs among which the held-out rows selected the best.
CHOSEN_AMONG = "chosen_among"
# The flags of a row whose question was in a head's training data, and of a row that was itself in it.
SEEN, TRAINING_ROW = "seen_in_training", "training_row"
# The prefix of a `group`'s key. Question keys are in lower case, so the two never collide.
_GROUP_PREFIX = "Group "
# Stored heads hold question keys in which `choices` has a place of its own, and `schema` has none.
_FIXED_IN_KEYS = ("choices", "schema")
_FEW_GROUPS = 30
# If shared passages connect the rows into fewer components than this, passages are ignored.
_MIN_COMPONENTS = 5


def question_key(row: AnyRow, columns: Iterable[str] = ()) -> str:
    """Return a key that a question's duplicates share, ignoring case, spacing and final punctuation.

    A question is all that the model is shown: its context, its choices, the task's own input `columns`, and every
    turn of a conversation up to the last reply. A row that has none of these is keyed by its answer.

    >>> question_key({"question": " What is  the total? "})
    'what is the total'
    >>> first, second = ({"question": "What is the total?", "context": bill} for bill in ("Tea: 3", "Tea: 4"))
    >>> question_key(first) == question_key(second)
    False
    """
    return prompt_key(row, columns) or _answer_key(row)


def key_without_options(row: Row) -> str:
    """Return `question_key` without the row's options, which may have come from --choices."""
    return question_key(without_columns(row, CHOICE_COLUMNS))


def prompt_key(row: AnyRow, columns: Iterable[str] = ()) -> str:
    """Return `question_key`, or an empty string for a row without a prompt, which duplicates no other."""
    turns = list(row.get("messages") or [{"role": "user", "content": row.get("question")}])
    if len(turns) > 1 and turns[-1]["role"] == "assistant":
        turns.pop()
    said = [(turn["role"], _normalised(turn.get("content")), turn.get("tool_calls") or None) for turn in turns]
    context, choices = row.get("context"), list(choices_of(row).values())
    passages = _normalised(" ".join(context) if isinstance(context, list | tuple) else context)
    own = {name: row[name] for name in columns if name not in _FIXED_IN_KEYS and not is_blank(row.get(name))}
    if len(said) == 1 and said[0][0] == "user" and not (passages or choices or own):
        return said[0][1]
    parts = [said, passages, choices]
    return json.dumps([*parts, own] if own else parts, sort_keys=True, default=str)


def user_turns_key(row: AnyRow) -> str:
    """Return the key of a row's user turns alone, by which the first heads recorded their training rows."""
    asked = [turn.get("content") or "" for turn in row.get("messages") or () if turn["role"] == "user"]
    return _normalised(" ".join(asked) or row.get("question")) or _answer_key(row)


def occurrence_id(row: AnyRow) -> str:
    """Identify one occurrence of a question by its `id` and `time`, if it has them."""
    return " ".join(str(row[column]) for column in ("id", "time") if row.get(column) not in (None, ""))


def group_of(row: AnyRow) -> str | None:
    """Return a row's `group` as text, so that it is the same in any file format; None if it is blank."""
    group = row.get("group")
    if isinstance(group, float):  # A column of whole numbers turns into floats where it has a blank.
        group = None if np.isnan(group) else int(group) if group.is_integer() else group
    return None if group is None else str(group).strip() or None


def groups_of(rows: Sequence[AnyRow]) -> list[str | None] | None:
    """Return each row's `group`, or None if no row has one."""
    groups = [group_of(row) for row in rows]
    return groups if any(groups) else None


def with_passage_groups(rows: Sequence[AnyRow]) -> list[Row]:
    """Return copies of the rows in which those that share a passage, directly or through others, share a `group`.

    A passage that every row has, such as a manual, is ignored.

    >>> [row["group"] for row in with_passage_groups([{"context": ["A", "B"]}, {"context": "B"}, {"context": "C"}])]
    ['passage of 0', 'passage of 0', None]
    """
    keys = [f"{_GROUP_PREFIX}{group}" if (group := group_of(row)) else f"passage of {i}" for i, row in enumerate(rows)]
    names = _roots(keys, _passage_links(rows, keys))
    sizes = Counter(names)
    return [
        {**row, "group": name.removeprefix(_GROUP_PREFIX) if sizes[name] > 1 else group_of(row)}
        for row, name in zip(rows, names, strict=True)
    ]


def few_groups_warning(rows: Sequence[AnyRow]) -> str | None:
    """A warning if `group` leaves few independent samples. The user's column may mean something else."""
    groups = groups_of(rows) or []
    if (count := len(set(groups) - {None}) + groups.count(None)) >= min(len(groups), _FEW_GROUPS):
        return None
    return (
        f"The {len(rows):,} rows come from only {count} groups, and each counts as one draw: intervals and "
        f"guarantees need {_FEW_GROUPS} or so. If the column `group` does not mark rows that arrive together, "
        "rename it."
    )


def split_by_question(
    rows: Sequence[AnyRow], fraction: float, seed: int = 0, *, by_passage: bool = False
) -> tuple[list[int], list[int]]:
    """Return the positions of the training rows and of the held-out rows, each in ascending order.

    About `fraction` of the rows are held out: at least one question if it is above zero, and never all. The repeats
    of a question stay together, and so do rows that share a `group` or, with `by_passage`, a passage.

    >>> rows = [{"question": f"Question {index}?", "group": f"passage {index // 2}"} for index in range(6)]
    >>> split_by_question(rows, 0.3)
    ([0, 1, 4, 5], [2, 3])
    """
    if not 0 <= fraction < 1:
        raise InputError(f"The held-out fraction must be at least 0 and below 1, found {fraction}.")
    wanted = max(1, round(fraction * len(rows))) if fraction else 0
    held_out: set[int] = set()
    groups = _shuffled_groups(rows, seed, by_passage)
    if by_passage and len(groups) < _MIN_COMPONENTS:
        groups = _shuffled_groups(rows, seed)
    for group in groups[:-1]:
        # A much-repeated question is skipped where it would overshoot by more than it fills.
        if len(group) < 2 * (wanted - len(held_out)):
            held_out.update(group)
    if wanted and not held_out and len(groups) > 1:
        smallest = min(groups, key=len)
        held_out.update(smallest)
    return [index for index in range(len(rows)) if index not in held_out], sorted(held_out)


def fold_ids(rows: Sequence[AnyRow], n_folds: int, seed: int = 0) -> NDArray[np.int64]:
    """Return each row's fold, from 0. Sizes are near equal; with too few questions the last are empty.

    The repeats of a question share a fold, and so do rows that share a `group`.

    >>> fold_ids([{"question": text} for text in ("Who?", "Why?", "who", "When?")], 2).tolist()
    [0, 1, 0, 1]
    """
    if n_folds < 1:
        raise InputError(f"The number of folds must be 1 or more, found {n_folds}.")
    folds = np.zeros(len(rows), dtype=np.int64)
    sizes = [0] * n_folds
    for group in sorted(_shuffled_groups(rows, seed), key=len, reverse=True):
        smallest = sizes.index(min(sizes))
        folds[group] = smallest
        sizes[smallest] += len(group)
    return folds


def as_held_out(held_out: Sequence[AnyRow], among: Sequence[AnyRow]) -> list[Row]:
    """Return copies of the rows that `split_by_question(among)` held out, with a record of how they were drawn.

    They were sampled by question, not by row, so a frequent question may be missing from them altogether. The repeats
    of a question therefore get one `group`, and every row gets the size of the largest group in `among`, so that a
    guarantee from these rows can allow for a wrong answer to an equally frequent question.

    >>> rows = [{"question": "Opening hours?"}] * 3 + [{"question": "Parking?"}]
    >>> as_held_out(rows[3:], among=rows)
    [{'question': 'Parking?', 'largest_group': 3}]
    """
    copies = [without_columns(row, (LARGEST_GROUP, CHOSEN_AMONG)) for row in held_out]
    largest = max(map(len, _belonging_together(among).values()), default=1)
    for key, positions in _belonging_together(held_out).items():
        for row in (copies[position] for position in positions):
            if len(positions) > 1 and group_of(row) is None:
                row["group"] = f"question {_hash(key, 0).hex()[:12]}"
            if largest > 1:
                row[LARGEST_GROUP] = largest
    return copies


def _normalised(text: str | None) -> str:
    return " ".join(unicodedata.normalize("NFKC", text or "").casefold().replace("’", "'").split()).rstrip("?.!。 ")


def _answer_key(row: AnyRow) -> str:
    return json.dumps([row.get(column) for column in ("id", "prediction", "token_probs", "raw_confidence")])


def _belonging_together(rows: Sequence[AnyRow], by_passage: bool = False) -> dict[str | int, list[int]]:
    """Gather the positions of rows that share a question, a `group` or optionally a passage, transitively."""
    groups = [group and f"{_GROUP_PREFIX}{group}" for group in map(group_of, rows)]
    columns = rows.input_columns if isinstance(rows, Table) else ()
    keys: list[str | int] = [prompt_key(row, columns) or groups[index] or index for index, row in enumerate(rows)]
    links: list[tuple[str | int, str | int]] = [(key, group) for key, group in zip(keys, groups, strict=True) if group]
    together: dict[str | int, list[int]] = {}
    for index, key in enumerate(_roots(keys, [*links, *(_passage_links(rows, keys) if by_passage else ())])):
        together.setdefault(key, []).append(index)
    return together


def _passage_links(rows: Sequence[AnyRow], keys: Sequence[Name]) -> Iterator[tuple[Name, Name]]:
    """Pairs of the keys of rows that have a passage in common, which some other row lacks."""
    holders: dict[str, list[Name]] = {}
    for row, key in zip(rows, keys, strict=True):
        for passage in _passages(row):
            holders.setdefault(passage, []).append(key)
    return ((first, other) for first, *rest in holders.values() if len(rest) + 1 < len(rows) for other in rest)


def _passages(row: AnyRow) -> set[str]:
    """Those of its `context`, and what a system prompt or a tool has given the model."""
    context = row.get("context")
    given = [turn.get("content") for turn in row.get("messages") or () if turn["role"] in ("system", "tool")]
    return set(map(_normalised, [*(context if isinstance(context, list | tuple) else [context]), *given])) - {""}


def _roots(keys: Sequence[Name], links: Iterable[tuple[Name, Name]]) -> list[Name]:
    """For each key, the smallest one that it is linked to, so that the order of the rows does not matter."""
    joined: dict[Name, Name] = {}

    def root(key: Name) -> Name:
        while key in joined:
            joined[key] = joined.get(joined[key], joined[key])
            key = joined[key]
        return key

    for link in links:
        if len(ends := sorted(set(map(root, link)))) == 2:
            joined[ends[1]] = ends[0]
    return list(map(root, keys))


def _hash(key: str | int, seed: int) -> bytes:
    return hashlib.sha256(f"{seed}:{key!a}".encode()).digest()


def _shuffled_groups(rows: Sequence[AnyRow], seed: int, by_passage: bool = False) -> list[list[int]]:
    """A hash orders the groups, so the order of the rows does not matter."""
    groups = _belonging_together(rows, by_passage)
    return [groups[key] for key in sorted(groups, key=lambda key: _hash(key, seed))]
