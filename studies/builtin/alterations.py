"""Wrong replies that are made from a row's gold fields."""

import copy
import datetime
import json
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rapcal_hf.data import Row
from rapcal_hf.readers.fields.mentions import DATE, NUMBER, mentions_in
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.json.values import paths_in, same_value, value_at

# A value from another text or with a slip in it; that of another field; a null for a value; a value for a null.
SIMPLE = ("replaced", "misplaced", "dropped", "invented")
# Another number or date of the text, or a row's own `misreadings`; two fields exchanged; a word left off.
# The first is how a strong model errs, and is drawn most often.
ALL = (*SIMPLE, *["misread"] * 4, "swapped", "cut")
_TASK = Task.named("json")
Changes = dict[tuple[str, ...], object]


def altered(rows: Sequence[Row], changes: Sequence[int], kinds: Sequence[str] = SIMPLE) -> list[Row]:
    """For each row and each of `changes`, its gold with that many alterations. `altered` says which they are."""
    replies = []
    for row in rows:
        others = [other["fields"] for other in rows if other["group"] == row["group"]]
        for draw, count in enumerate(changes):
            rng, reply, how = random.Random(f"{row['id']}:{draw}"), copy.deepcopy(row["fields"]), {}
            found = [
                (kind, own)
                for kind, own in _alterations(row, others, rng)
                if kind in kinds and not any(same_value(value, value_at(reply, path)) for path, value in own.items())
            ]
            for _ in range(count):
                if found:
                    kind = rng.choice([kind for kind in sorted(kinds) if kind in dict(found)])
                    chosen = rng.choice([own for other, own in found if other == kind])
                    for path, value in chosen.items():
                        parent: Any = value_at(reply, path[:-1])
                        parent[int(path[-1]) if isinstance(parent, list) else path[-1]] = value
                        how["/" + "/".join(path)] = kind
                    found = [(kind, own) for kind, own in found if own.keys().isdisjoint(chosen)]
            replies.append({**row, "prediction": json.dumps(_without_nulls(reply)), "altered": how})
    return replies


def _alterations(row: Row, others: Sequence[object], rng: random.Random) -> Iterator[tuple[str, Changes]]:
    gold = row["fields"]
    given = {path: value_at(gold, path) for path in paths_in(gold)}
    for pointer, value in row.get("misreadings", {}).items():
        yield "misread", {tuple(pointer.split("/")[1:]): value}
    for field in _TASK.fields(row, json.dumps(gold)):
        path, value, options = field.path, field.value, field.rules.get("enum")
        # With another name, an item's other fields would count as right, though the text has them for another item.
        names_item = isinstance(value, str) and any(map(str.isdigit, path[:-1]))
        if names_item or field.rules.get("type") in ("array", "object"):
            continue
        elsewhere = options or [own for other in others if (own := value_at(other, path)) is not None]
        if field.rules.get("type") == "boolean":
            options = elsewhere = [True, False]
        elif value is not None and (near := _nearby(value, rng)) is not None and not options:
            elsewhere = [near]
        # Where the text says nothing, a default is right, and so is false.
        blanks = [field.rules.get("default"), *([False] if value is None else [])]
        elsewhere = [own for own in elsewhere if not any(same_value(own, blank) for blank in blanks)]
        yield from (("invented" if value is None else "replaced", {path: own}) for own in elsewhere)
        if value not in (None, field.rules.get("default")) and not path[-1].isdigit():
            yield "dropped", {path: None}
        if options:
            continue
        for other, own in given.items():
            if _kind(own) == _kind_in(field.rules):
                yield "misplaced", {path: own}
                # Items of a list that change places are still that list.
                if not any(map(str.isdigit, (*path, *other))):
                    yield "swapped", {path: own, other: value}
        for own in _mentioned(row["context"]):
            if _kind(own) == _kind_in(field.rules) and own not in given.values():
                yield "misread", {path: own}
        if isinstance(value, str) and len(words := value.split()) > 1 and value in row["context"]:
            yield "cut", {path: " ".join(rng.choice([words[1:], words[:-1]]))}


def _mentioned(text: str) -> Iterator[object]:
    """The text's dates, and its numbers that are not part of something else."""
    mentions = mentions_in(text)
    for start, end, kind, readings in mentions:
        reading = min(readings, key=str)
        is_part = any(other.kind != NUMBER and other.start <= start < other.end for other in mentions)
        if kind == DATE and None not in reading:
            yield "-".join(str(part).zfill(2) for part in reading)
        elif kind == NUMBER and not is_part and re.match(r"\s[^-]*[\s.,]$", text[start - 1 : end + 1] + " "):
            yield json.loads(f"{reading[0]:f}")


def _nearby(value: object, rng: random.Random) -> object:
    """A number, a date or an id with a slip in it."""
    if _kind(value) == "date":
        return str(datetime.date.fromisoformat(str(value)) + datetime.timedelta(rng.choice([-31, -1, 10, 365])))
    if digits := list(re.finditer(r"[1-9]", text := json.dumps(value, ensure_ascii=False))):
        digit = rng.choice(digits)
        return json.loads(f"{text[: digit.start()]}{int(digit[0]) % 9 + 1}{text[digit.end() :]}")
    return None


def _kind(value: object) -> str:
    if isinstance(value, str):
        return "date" if re.fullmatch(r"\d{4}-\d\d-\d\d", value) else "string"
    return "boolean" if isinstance(value, bool) else "number"


def _kind_in(rules: Mapping[str, Any]) -> str:
    return rules.get("format") or ("string" if "string" in rules.get("type", "string") else "number")


def _without_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_nulls(own) for key, own in value.items() if own is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
