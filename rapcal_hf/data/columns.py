"""Find our columns among a source's own, and turn its records into rows."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from rapcal_hf.data.limits import MAX_COLUMNS
from rapcal_hf.data.plain import BadValue, plain, show
from rapcal_hf.data.values import KEY_COLUMNS, PARSERS, PROBABILITY_COLUMNS, parse_answers
from rapcal_hf.errors import InputError

logger = logging.getLogger(__name__)

# Where SciQ, and TriviaQA and NQ-open, keep their gold answers. WebQuestions uses our name.
_HUB_GOLD = ("correct_answer", "answer")
_BARE_QUESTION_SET = {"id", "question", "context", "messages", "answer", "split"}


def canonical(name: Any) -> str:
    """Return a column's name without its case, its spacing and invisible marks."""
    return re.sub(r"[\s_-]+", "_", re.sub("[\ufeff\u200b]", "", str(name)).strip()).casefold()


def column_flag(column: str) -> str:
    return f"--{column.replace('_', '-')}-column"


def listing(names: Iterable[Any], most: int = 30) -> str:
    """Join names for a message."""
    shown = [show(name) for name in names]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "") or "none"


def recognised_names(renames: Mapping[str, str]) -> dict[str, str]:
    """Map the canonical form of each name that marks a header to the column that it feeds."""
    names = {name: name for name in PARSERS} | dict.fromkeys(_HUB_GOLD, "answers")
    return names | {canonical(theirs): ours for ours, theirs in renames.items() if ours in PARSERS}


class _Plan(NamedTuple):
    """What to do with every record that has one sequence of keys."""

    steps: list[tuple[str, Any, Callable[[Any], Any]]]  # (our name, their key, parser)
    displaced: list[tuple[str, Any, str]]  # (our name, the key that a rename pushes aside, its new name)
    gold_key: Any
    gold_may_be_text: bool


class RowParser:
    """Parses the records of one source. Known columns get our names and types; the rest pass through."""

    def __init__(self, source: str, renames: Mapping[str, str]) -> None:
        self._source = source
        self._renames = renames
        self._unseen = dict(renames)
        self._first_keys: tuple[Any, ...] = ()
        self._gold_announced = False
        self._plan = lru_cache(maxsize=256)(self._make_plan)

    def parse(self, record: Mapping[Any, Any], number: int) -> dict[str, Any]:
        row: dict[str, Any] = {}
        key = None
        try:
            plan = self._plan(tuple(record))
            for name, key, parser in plan.steps:
                row[name] = parser(record[key])
            for name, key, spare_name in plan.displaced:
                self._keep_displaced(row, name, record[key], spare_name)
            if plan.gold_key is not None:
                key = plan.gold_key
                self._add_gold(row, record[key], plan)
        except BadValue as error:
            column = "" if key is None else f"`{key}` "
            raise InputError(f"{self._source}, row {number}: {column}{error}.") from None
        if row.get("prediction") is None:
            if "prediction" in row and "empty" in (row.get("flags") or ()):
                row["prediction"] = ""
            elif row.get("messages") and row["messages"][-1]["role"] == "assistant":
                row["prediction"] = row["messages"][-1]["content"]
        return row

    def check_renames(self) -> None:
        """Refuse a column that was asked for by name and that no record so far has had."""
        for ours, theirs in self._unseen.items():
            raise InputError(
                f"{self._source} has no column {theirs!r} to read `{ours}` from. "
                f"Its columns are: {listing(self._first_keys)}."
            )

    def _make_plan(self, keys: tuple[Any, ...]) -> _Plan:
        if len(keys) > MAX_COLUMNS:
            raise BadValue(f"it has {len(keys):,} columns, over the limit of {MAX_COLUMNS:,}")
        self._first_keys = self._first_keys or keys
        spellings: dict[str, list[Any]] = {}
        for key in keys:
            spellings.setdefault(canonical(key), []).append(key)

        def find(name: str) -> Any:
            found = [name] if name in keys else spellings.get(canonical(name), [None])
            if len(found) > 1:
                raise BadValue(f"the columns {listing(found)} could each be `{name}`. Rename all but one")
            return found[0]

        known = {key: name for name in PARSERS if (key := find(name)) is not None}
        renamed = {ours: key for ours, theirs in self._renames.items() if (key := find(theirs)) is not None}
        for ours in renamed:
            self._unseen.pop(ours, None)

        copied = {ours: renamed.pop(ours) for ours in KEY_COLUMNS if ours in renamed}
        known |= {ours: ours for ours in copied if ours in keys}

        steps: list[tuple[str, Any, Callable[[Any], Any]]] = []
        displaced = []
        for key in keys:
            name = known.get(key)
            feeds = [ours for ours, theirs in renamed.items() if theirs == key]
            if name is None:
                steps.append((str(key), key, plain))
            elif feeds and not (name not in self._renames and {name, *feeds} <= PROBABILITY_COLUMNS):
                pass  # It bears one of our names but means something else, so that name must go.
            elif name in self._renames:
                spare_name = f"{name}_original"
                while spare_name in keys:
                    spare_name += "_"
                displaced.append((name, key, spare_name))
            else:
                steps.append((name, key, PARSERS[name]))
            steps += [(ours, key, PARSERS[ours]) for ours in feeds]

        names = {canonical(name) for name, _, _ in steps}
        steps += [(ours, key, plain) for ours, key in copied.items()]
        gold_key = None
        if "answers" not in names and "answers" not in self._renames:
            candidates = (find(name) for name in _HUB_GOLD)
            gold_key = next((key for key in candidates if key is not None and key not in renamed.values()), None)
        # Plain text under `answer` is as often the model's answer as the gold one.
        nothing_else = names - {canonical(key) for key in renamed.values()} <= _BARE_QUESTION_SET
        gold_may_be_text = "correct_answer" in names or "prediction" in names or nothing_else
        return _Plan(steps, displaced, gold_key, gold_may_be_text)

    @staticmethod
    def _keep_displaced(row: dict[str, Any], name: str, value: Any, spare_name: str) -> None:
        try:
            is_copy = PARSERS.get(name, plain)(value) == row.get(name)
        except BadValue:
            is_copy = False
        if not is_copy:
            row[spare_name] = plain(value)

    def _add_gold(self, row: dict[str, Any], value: Any, plan: _Plan) -> None:
        value = plain(value)
        is_structured = isinstance(value, list | dict) or str(value).startswith(('["', "['", '{"', "{'"))
        if not (is_structured or plan.gold_may_be_text):
            return
        try:
            row["answers"] = parse_answers(value)
        except BadValue:
            if isinstance(value, dict):
                return  # Some other data set's `answer`: it passes through like any unknown column.
            raise
        if not self._gold_announced:
            self._gold_announced = True
            logger.info("%s: taking the gold `answers` from the column `%s`.", self._source, plan.gold_key)
