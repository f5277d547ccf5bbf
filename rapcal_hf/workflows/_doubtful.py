"""The spans below a confidence, as a table for a person to review."""

import json
from contextlib import suppress

from rapcal_hf.core.checks import check_fraction
from rapcal_hf.core.span import cited_texts
from rapcal_hf.data import Row, Table
from rapcal_hf.data.labels import for_each_row, spans_of
from rapcal_hf.errors import InputError


def doubtful_spans(table: Table, below: float) -> Table:
    """A row for each span that is below this confidence or has none, in the order of the table."""
    check_fraction(below, "below")
    spans = for_each_row(table, spans_of)
    if not any(span.get("confidence") is not None for own in spans for span in own or ()):
        raise InputError(
            f"{table.source} has no scored `spans`. Run `rapcal score` with a `json` or `chat` head first."
        )
    listed = [
        (index, span)
        for index, own in enumerate(spans)
        for span in own or [{}]
        if span.get("confidence") is None or span["confidence"] < below
    ]
    return table.select(index for index, _ in listed).with_rows(_line(table, *entry) for entry in listed)


def _line(table: Table, index: int, span: Row) -> Row:
    row = table[index]
    reply, texts = row.get("prediction") or "", cited_texts(row)
    value = reply[span.get("start") : span.get("end")]
    if span.get("name") and reply[: span["start"]].endswith('"'):
        with suppress(ValueError):  # A string's escapes.
            value = json.loads(f'"{value}"')
    places = (place for place in span.get("evidence") or () if place["passage"] < len(texts))
    return {
        "row": index + 1,
        **({"id": row["id"]} if "id" in row else {}),
        "field": span.get("name"),
        "value": value or None,
        "confidence": span.get("confidence"),
        "evidence": "\n".join(texts[place["passage"]][place["start"] : place["end"]] for place in places) or None,
        "problem": span.get("error") or ", ".join(row.get("flags") or ()) or None,
    }
