"""Decide whether a prediction gives a gold answer. docs/grading.md states the rules with examples."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import pairwise, takewhile

from rapcal_hf.evaluation.matching.lexicon import KINDS, MONTHS, NAME_CHANGERS, NEGATIONS, NICKNAMES, TITLES, UNITS
from rapcal_hf.evaluation.matching.numbers import find_dates
from rapcal_hf.evaluation.matching.terms import Term, terms
from rapcal_hf.evaluation.overlap import exact_match
from rapcal_hf.evaluation.text import UNSPACED

# A prediction that adds more terms than this to the question is prose, in which other words explain the
# answer. In a shorter one they compete with it.
_LONGEST_BARE_ANSWER = 6

_ASIDE = re.compile(r"\([^()]*\)")
_LIST_SEPARATOR = re.compile(r",(?!\d{3}\b)|[;\n、，]|\bor\b|\band\b")
_ASKS_FOR_SEVERAL = re.compile(
    r"(?i)\b(?:are|were|list|names|two|three|four|five|six|seven|where)\b|\b(?:what|which) (?:\w+ )?\w{3,}s\b"
)
_OR = re.compile(r"(?i)\bor\b")
_UNSPACED = re.compile(f"[{UNSPACED}]")


def _all_forms(some: Sequence[Term]) -> frozenset[str]:
    return frozenset().union(*(term.forms for term in some))


@dataclass(frozen=True)
class _Question:
    """A question's terms, all their forms, and the terms on either side of an "or"."""

    terms: tuple[Term, ...]
    forms: frozenset[str]
    options: tuple[Term, ...]
    asks_for_several: bool

    @classmethod
    def read(cls, text: str) -> "_Question":
        sides = [terms(side) for side in _OR.split(text)]
        options = tuple(term for left, right in pairwise(sides) for term in (*left[-1:], *right[:1]))
        asked = terms(text)
        return cls(asked, _all_forms(asked), options, bool(_ASKS_FOR_SEVERAL.search(text)))


@dataclass(frozen=True)
class _Reply:
    """A prediction's terms: all that it `said`, and those that it `added` to the question's."""

    said: tuple[Term, ...]
    added: tuple[Term, ...]
    offers_options: bool
    question: _Question

    @classmethod
    def read(cls, prediction: str, question: _Question) -> "_Reply":
        said = terms(prediction)
        added = tuple(term for term in said if not term.forms & question.forms)
        return cls(said, added, bool(_OR.search(prediction)), question)

    @property
    def is_prose(self) -> bool:
        return len(self.added) > _LONGEST_BARE_ANSWER

    def places(self, term: Term) -> list[int]:
        return [i for i, said in enumerate(self.said) if said.forms & term.forms]

    def neighbour(self, place: int, step: int) -> Term | None:
        """Return the term just before (-1) or after (1) a place in the same clause, if the question lacks it."""
        other = place + step
        if not 0 <= other < len(self.said) or self.said[max(place, other)].starts_clause:
            return None
        return None if self.said[other].forms & self.question.forms else self.said[other]


def matches(prediction: str, answers: Sequence[str], question: str) -> bool:
    """Say whether the prediction gives one of the answers, and commits to it."""
    reply = _Reply.read(prediction, _Question.read(question))
    golds = [gold for answer in answers for gold in _variants(answer)]
    said = [term.text for term in reply.said]
    if said and any(said == [term.text for term in gold] for gold in golds):
        return True
    # Some answers have no terms: "The Who", "+-*/", an emoji.
    if any(not terms(answer) and exact_match(prediction, answer) for answer in answers):
        return True
    return any(_gives(reply, gold) for gold in golds) and not _is_guesswork(prediction, golds, reply.question)


def _variants(answer: str) -> list[tuple[Term, ...]]:
    """Return the gold answer, and the shorter ones that it allows."""
    bare = _ASIDE.sub(" ", answer)
    options = bare.split(" or ") if bare.islower() and len(bare.split()) <= 5 else []
    variants = [terms(text) for text in dict.fromkeys([answer, bare, *options])]
    if answer[:1].islower() and not any(term.is_number for term in variants[0]):
        # "the basketball player Kenny Anderson"
        variants.append(tuple(term for term in terms(bare) if term.capital))
    return [variant for variant in variants if variant]


def _is_guesswork(prediction: str, golds: list[tuple[Term, ...]], question: _Question) -> bool:
    """Whether it is "A or B", or a list where one thing was asked for, and half of it is not gold."""
    items = [item for item in map(terms, _LIST_SEPARATOR.split(_ASIDE.sub(" ", prediction))) if item]
    if len(items) < 2 or any(len(item) > 3 for item in items):
        return False
    if not _OR.search(prediction) and (len(items) < 3 or question.asks_for_several):
        return False
    gold_forms = _all_forms([term for gold in golds for term in gold])
    return 2 * sum(not _all_forms(item) & gold_forms for item in items) >= len(items)


def _gives(reply: _Reply, gold: tuple[Term, ...]) -> bool:
    if "".join(term.text for term in reply.said) == "".join(term.text for term in gold):
        # "x ray" is "xray", but "1 2" is not "12".
        if len(reply.said) == len(gold) or sum(term.is_number for term in (*gold, *reply.said)) < 3:
            return True
    # Words of the question are no evidence: a model that repeats it has them all.
    key = [term for term in gold if not term.forms & reply.question.forms]
    if not key:
        return _picks_from_question(reply, gold)
    if _is_denied(reply, gold, key):
        return False
    if any(term.text in MONTHS for term in gold) and any(term.is_number for term in gold):
        return _gives_date(reply, gold)
    if any(_UNSPACED.match(term.text) for term in gold):
        return " ".join(term.text for term in gold) in " ".join(term.text for term in reply.said)
    if any(term.is_number for term in key):
        return _gives_quantity(reply, gold, key)
    return _gives_words(reply, gold, key)


def _picks_from_question(reply: _Reply, gold: tuple[Term, ...]) -> bool:
    """The gold is in the question, as in "Which is larger, A or B?": the reply must single it out."""
    if not all(reply.places(term) for term in gold) or _is_denied(reply, gold, gold):
        return False
    question = reply.question
    if reply.is_prose or len(reply.places(gold[-1])) > sum(bool(t.forms & gold[-1].forms) for t in question.terms):
        return True
    gold_forms = _all_forms(gold)
    if not question.options:
        return all(term.forms & gold_forms for term in reply.said)
    rivals = [place for term in question.options if not term.forms & gold_forms for place in reply.places(term)]
    # "A is larger than B" picks A; the question, said again, picks nothing.
    return not rivals or (bool(reply.said[0].forms & gold_forms) and not reply.offers_options)


def _is_denied(reply: _Reply, gold: Sequence[Term], key: Sequence[Term]) -> bool:
    """Whether each mention follows a "not" that the gold lacks, or the gold's own "not" is missing."""
    if any(term.text in NEGATIONS for term in gold):
        return not any(term.text in NEGATIONS for term in reply.said)
    gold_forms = _all_forms(gold)

    def denied(place: int) -> bool:
        while place and reply.said[place - 1].forms & gold_forms and not reply.said[place].starts_clause:
            place -= 1
        before = reply.said[place - 1].text if place and not reply.said[place].starts_clause else ""
        return before in NEGATIONS and not (before == "no" and reply.said[place].is_number)

    places = [place for term in key for place in reply.places(term)]
    return bool(places) and all(map(denied, places))


def _gives_date(reply: _Reply, gold: tuple[Term, ...]) -> bool:
    """A date may be less exact than the gold, but may not differ from it in any part."""
    said = find_dates([term.text for term in reply.said])
    for wanted in find_dates([term.text for term in gold]):
        year_is_news = wanted.year is not None and wanted.year not in reply.question.forms
        for date in said:
            if any(ours and theirs and ours != theirs for ours, theirs in zip(wanted, date, strict=True)):
                continue
            if (year_is_news and date.year) or (date.month and (date.day or not (wanted.day or year_is_news))):
                return True
    return False


def _gives_quantity(reply: _Reply, gold: tuple[Term, ...], key: list[Term]) -> bool:
    """Each number must be there. Its unit may be left out, but not changed."""
    numbers = [term for term in key if term.is_number]
    found = [term for term in numbers if reply.places(term)]
    if len(found) < len(numbers) and not (reply.is_prose and 2 * len(found) >= len(numbers)):
        return False
    gold_forms = _all_forms(gold)
    words = [term for term in key if not term.is_number]
    if gold_forms & UNITS:
        following = [reply.neighbour(place, 1) for term in found for place in reply.places(term)]
        if all(term and term.forms & UNITS and not term.forms & gold_forms for term in following):
            return False
    names = [term for term in words if term.capital and not term.forms & (UNITS | KINDS)]
    if names and not any(reply.places(term) for term in names):
        # "Louis XIV" is not "Henry XIV", but a bare "11" gives "Apollo 11".
        return all(term.forms & gold_forms for term in reply.added) and gold[0] in names and len(names) == 1
    if any(reply.places(term) for term in words) or reply.is_prose or not words:
        return True
    return bool(gold_forms & UNITS) or all(term.forms & (gold_forms | UNITS) for term in reply.added)


def _same_given_name(first: str, second: str) -> bool:
    short, long = sorted((first, second), key=len)
    return long.startswith(short) or NICKNAMES.get(first, first) == NICKNAMES.get(second, second)


def _misspelt(first: str, second: str) -> bool:
    close_in_length = min(len(first), len(second)) >= 4 and abs(len(first) - len(second)) <= 2
    return close_in_length and first[0] == second[0] and SequenceMatcher(None, first, second).ratio() >= 0.8


def _gives_words(reply: _Reply, gold: tuple[Term, ...], key: list[Term]) -> bool:
    is_name = all(term.capital for term in gold)
    key = [term for term in key if not term.forms & KINDS] or key
    found = [term for term in key if reply.places(term)]
    gold_forms = _all_forms(gold)
    strays = [term for term in reply.added if not term.forms & gold_forms]
    if len(found) == len(key):
        if strays and len(gold) > 1 and all(term.forms & KINDS for term in key):
            return all(reply.places(term) for term in gold)
        return reply.is_prose or not _names_another(reply, gold, key)
    if _is_respaced(reply, gold):
        return True
    if not found:
        return False
    if is_name and _gives_name(reply, gold, key):
        return True
    if reply.is_prose:
        return not (is_name and len(gold) == 2) and 2 * len(found) >= len(key)
    if strays:
        return 3 * len(found) >= 2 * len(key) and not _is_replaced(reply, gold, key)
    # "Dhaka" gives "Dhaka, Bangladesh".
    place = [gold[0], *takewhile(lambda term: not term.starts_clause, gold[1:])]
    if is_name and all(reply.places(term) for term in place):
        return True
    return 2 * len(found) > len(key) or (len(gold) > 2 and 2 * len(found) == len(key))


def _is_respaced(reply: _Reply, gold: tuple[Term, ...]) -> bool:
    """Whether the gold is there with other spacing, as "FedExField" is in "at Fed Ex Field"."""
    wanted = "".join(term.text for term in gold)
    if reply.is_prose and len(gold) > 1 and len(wanted) >= 10:
        return wanted in "".join(term.text for term in reply.said)
    runs = (reply.said[i : i + size] for size in (1, 2, 3) for i in range(len(reply.said)))
    return len(wanted) > 3 and any(
        "".join(term.text for term in run).removesuffix("s") == wanted.removesuffix("s") for run in runs
    )


def _names_another(reply: _Reply, gold: tuple[Term, ...], key: list[Term]) -> bool:
    """Whether the gold's words are only part of something else: "West Virginia", "carbon dioxide"."""
    gold_forms = _all_forms(gold)

    def changed(place: int, step: int) -> bool:
        other = reply.neighbour(place, step)
        if other is None or other.forms & gold_forms:
            return False
        if step < 0:
            return other.text in NAME_CHANGERS and gold[0].capital
        return other.text.endswith(("oxide", "chloride", "sulfide", "sulfate", "carbonate", "nitrate"))

    return all(changed(place, -1) for place in reply.places(key[0])) or all(
        changed(place, 1) for place in reply.places(key[-1])
    )


def _is_replaced(reply: _Reply, gold: tuple[Term, ...], key: list[Term]) -> bool:
    """Whether another word stands in a missing word's place, as in "white blood cells" for "red blood cells"."""
    gold_forms = _all_forms(gold)
    for i, term in enumerate(gold):
        if term in key and not reply.places(term):
            for step in (-1, 1):
                if 0 <= i - step < len(gold):
                    others = [reply.neighbour(place, step) for place in reply.places(gold[i - step])]
                    if others and all(other and not other.forms & gold_forms for other in others):
                        return True
    return False


def _gives_name(reply: _Reply, gold: tuple[Term, ...], key: list[Term]) -> bool:
    """A name needs its last word, with no other given name in front of it."""
    surname = key[-1]
    given = [term for term in gold if term is not surname]
    places = reply.places(surname) or [i for i, term in enumerate(reply.said) if _misspelt(term.text, surname.text)]
    initials = "".join(term.text[0] for term in given)
    for place in places:
        before = reply.neighbour(place, -1)
        if before is None or before.forms & TITLES or (reply.is_prose and not before.capital):
            after = reply.neighbour(place, 1)
            if reply.places(surname) and (reply.is_prose or after is None or after.forms & KINDS):
                return True
            continue
        names = [term.text for term in reply.said[max(place - 3, 0) : place]]
        if before.text == initials or any(
            _same_given_name(name, term.text) or _misspelt(name, term.text) for name in names for term in given[:2]
        ):
            return True
    return False
