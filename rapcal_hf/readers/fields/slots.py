"""What each field of a reply claims, in words, and the places that have its value."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import shorten

from rapcal_hf.core.field import Field
from rapcal_hf.readers.fields.mentions import DATE, NUMBER, TIME, typed_parts
from rapcal_hf.readers.fields.text import TEXT, Place, Text, stems_of

OPTION = "option"
# Of the places that have one value, and of an enum's options, this many are compared.
MOST_PLACES, _MOST_OPTIONS = 4, 8
# In characters, so that any claim fits the models.
_LONGEST_NAME, LONGEST_VALUE = 70, 160
_YES_OR_NO = {"yes": True, "true": True, "no": False, "false": False}
_KINDS = {"date": DATE, "date-time": DATE, "time": TIME, "integer": NUMBER, "number": NUMBER}
_GAP = re.compile(r"(?<=[a-z])(?=[A-Z])|[_\s]+")


@dataclass
class Slot:
    """A field, as the models are asked about it.

    Attributes:
        name: Its name with those of its parents, and for an item of a list the value that tells which one it is.
        label: The same, with the start of its description.
        kind: The type of its value, or `option` for a boolean or an enum.
        is_blank: Whether it claims only that the text gives no other value, as a null or a default does.
        places: Where the text has its value, those with most of its name first.
        options: For an option, the values to compare, each with its places. That is its own, unless it is blank.
        listed: All the values of its enum.
    """

    value: object
    name: str
    label: str
    kind: str
    is_blank: bool
    places: list[Place]
    options: list[tuple[object, list[Place]]]
    listed: Sequence[object] = ()

    def claim(self, value: object) -> str:
        """The hypothesis that it has this value."""
        if self.kind != OPTION:
            return f"The {self.label} is {str(value)[:LONGEST_VALUE]}."
        if isinstance(value, bool):
            return f"It is {'' if value else 'not '}{self.label}."
        return f"The {self.label} is {_in_words(str(value))[:LONGEST_VALUE]}."


def slots_of(fields: Sequence[Field], text: Text) -> list[Slot]:
    """A slot for each field."""
    # An item's first text, such as a product's name, tells it from the other items.
    anchors = {_item_of(field): field for field in reversed(fields) if isinstance(field.value, str)}
    return [_slot(field, anchors.get(_item_of(field), field) if _item_of(field) else field, text) for field in fields]


def _slot(field: Field, anchor: Field, text: Text) -> Slot:
    names = [_in_words(name).lower() for name in field.path if not name.isdigit()] or ["value"]
    name = " ".join(names)[-_LONGEST_NAME:] if anchor is field else f"{names[-1]} of {anchor.value}"[:_LONGEST_NAME]
    first_clause = re.split(r"[,(]|\.(?:\s|$)| e\.g", str(field.rules.get("description", "")))[0]
    description = re.sub(r"(?i)^the ", "", shorten(first_clause, _LONGEST_NAME, placeholder=""))
    label = f"{name} ({description})" if description else name
    stems = stems_of(label)

    def places_of(value: object) -> list[Place]:
        found = text.find(value)
        return sorted(found, key=lambda place: -len(stems & text.stems[text.lines_of(place).start]))[:MOST_PLACES]

    value = None if field.is_blank or not str(field.value).strip() else field.value
    # A boolean that must have a value is false where the text says nothing.
    is_default = value is None or value is False or value in (field.rules.get("default"), field.rules.get("const"))
    listed = [option for option in field.rules.get("enum", [field.rules.get("const")]) if option is not None]
    if isinstance(value, bool) or (value is None and "boolean" in _types(field)):
        listed = [True, False]
    if not listed:
        places = places_of(value)
        return Slot(value, name, label, _kind_of(field, value), is_default and not places, places, [])
    compared = [option for option in listed if option != value] if is_default else [value]
    if all(str(option).lower() in _YES_OR_NO for option in [*listed, *compared]):
        compared = [_YES_OR_NO[str(option).lower()] for option in compared]
    options = sorted(((option, places_of(option)) for option in compared), key=lambda pair: not pair[1])
    places = [] if is_default else options[0][1]
    return Slot(value, name, label, OPTION, is_default, places, options[:_MOST_OPTIONS], field.rules.get("enum", ()))


def _types(field: Field) -> list[str]:
    types = field.rules.get("type", [])
    return [types] if isinstance(types, str) else types


def _kind_of(field: Field, value: object) -> str:
    if value is not None:
        return next((part.kind for part in reversed(typed_parts(value))), TEXT)
    return next((_KINDS[name] for name in [field.rules.get("format"), *_types(field)] if name in _KINDS), TEXT)


def _item_of(field: Field) -> tuple[str, ...]:
    """The path of the innermost item of a list that holds the field."""
    return next((field.path[:size] for size in range(len(field.path), 0, -1) if field.path[size - 1].isdigit()), ())


def _in_words(name: str) -> str:
    return _GAP.sub(" ", name).strip()
