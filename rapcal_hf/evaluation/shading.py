"""The least confident replies, split into the pieces that a page shades. Long replies are truncated."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

from rapcal_hf.data.plain import BadValue
from rapcal_hf.data.splits import AnyRow
from rapcal_hf.evaluation.evidence import Excerpt, evidence_in, excerpts_of, sources_of
from rapcal_hf.evaluation.spans import is_field, scored_spans
from rapcal_hf.grading.graders import question_text
from rapcal_hf.grading.word_overlap import earlier_turns, passages_of

_REPLIES_SHOWN = 200
_MOST_CHARACTERS = 6000
_MOST_PIECES = 200
_MOST_PASSAGES = 30
_MOST_CLAIMS = 30


class Piece(NamedTuple):
    """Some characters of a reply: a span, or what lies between two. `field` is a span's JSON Pointer."""

    text: str
    confidence: float | None = None
    correct: bool | None = None
    field: str | None = None


class Claim(NamedTuple):
    """A span with its evidence."""

    piece: Piece
    excerpts: list[Excerpt]


class ShadedReply(NamedTuple):
    """A row as the report shows it. `before`, `after` and `passages_left_out` count the omitted characters.

    `claims` are least confident first. They are None if the row has no evidence, and empty if that does not fit it.
    """

    row: AnyRow
    confidence: float
    question: str
    pieces: list[Piece]
    before: int
    after: int
    passages: list[str]
    passages_left_out: int
    claims: list[Claim] | None
    claims_left_out: int


def least_confident(rows: Sequence[AnyRow], score: str = "confidence") -> list[ShadedReply]:
    """Return the replies with the lowest `score`. Ties are broken by text, so row order does not matter.

    >>> spans = [{"start": 0, "end": 3, "confidence": 0.9}, {"start": 4, "end": 7, "confidence": 0.2}]
    >>> (reply,) = least_confident([{"prediction": "Hi. 42.", "confidence": 0.2, "spans": spans}])
    >>> [(piece.text, piece.confidence) for piece in reply.pieces]
    [('Hi.', 0.9), (' ', None), ('42.', 0.2)]
    """

    def rank(row: AnyRow) -> tuple[float, str, str, str]:
        return row[score], question_text(row), row.get("prediction") or "", str(row.get("id"))

    return [_shaded(row, row[score]) for row in heapq.nsmallest(_REPLIES_SHOWN, rows, key=rank)]


def _shaded(row: AnyRow, confidence: float) -> ShadedReply:
    turns = [f"{turn['role']}: {turn['content']}" for turn in earlier_turns(row) if turn.get("content")]
    text, spans, claims = row.get("prediction") or "", scored_spans(row), _claims(row)
    passages = [f"{name}: {own}" for name, own in sources_of(row) if own] if claims else passages_of(row) or turns
    pieces, before = _around_the_weakest(_pieces(text, spans) or [Piece(text, confidence)])
    shown, room = [], _MOST_CHARACTERS
    for passage in passages[:_MOST_PASSAGES]:
        if room > 0:
            shown.append(passage[:room])
        room -= len(passage)
    after = len(text) - before - sum(len(piece.text) for piece in pieces)
    passages_left_out = sum(map(len, passages)) - sum(map(len, shown))
    question, claims_left_out = question_text(row), len(spans) - len(claims) if claims else 0
    return ShadedReply(
        row, confidence, question, pieces, before, after, shown, passages_left_out, claims, claims_left_out
    )


def _claims(row: AnyRow) -> list[Claim] | None:
    """As many of the least confident spans as fit, with their evidence."""
    try:
        if (found := evidence_in(row)) is None:
            return None
    except BadValue:  # `evaluate` warns of it.
        return []
    claims, room = [], _MOST_CHARACTERS
    ranked = sorted(zip(scored_spans(row), found, strict=True), key=lambda pair: pair[0]["confidence"])
    for span, evidence in ranked[:_MOST_CLAIMS]:
        if room > 0:
            claims.append(Claim(_piece(row["prediction"], span), excerpts := excerpts_of(row, evidence)))
            room -= sum(len(text) for excerpt in excerpts for text, _ in excerpt.parts)
    return claims


def _piece(text: str, span: AnyRow) -> Piece:
    field = span["name"] if is_field(span) else None
    return Piece(text[span["start"] : span["end"]], span["confidence"], span.get("correct"), field)


def _pieces(text: str, spans: Sequence[AnyRow]) -> list[Piece]:
    pieces, done = [], 0
    for span in sorted(spans, key=lambda span: (span["start"], span["end"])):
        if span["start"] > done:
            pieces.append(Piece(text[done : span["start"]]))
        pieces.append(_piece(text, span))
        done = max(done, span["end"])
    return [*pieces, Piece(text[done:])] if pieces and done < len(text) else pieces


def _around_the_weakest(pieces: Sequence[Piece]) -> tuple[list[Piece], int]:
    """As many pieces as fit, on both sides of the least confident, and the number of characters before them."""
    confidences = [2 if piece.confidence is None else piece.confidence for piece in pieces]
    first = last = confidences.index(min(confidences))
    room = _MOST_CHARACTERS - len(pieces[first].text)
    for _ in range(_MOST_PIECES):
        if first > 0 and last - first < _MOST_PIECES and len(pieces[first - 1].text) <= room:
            first, room = first - 1, room - len(pieces[first - 1].text)
        if last + 1 < len(pieces) and last - first < _MOST_PIECES and len(pieces[last + 1].text) <= room:
            last, room = last + 1, room - len(pieces[last + 1].text)
    shown = [piece._replace(text=piece.text[:_MOST_CHARACTERS]) for piece in pieces[first : last + 1]]
    return shown, sum(len(piece.text) for piece in pieces[:first])
