"""The base class of tasks whose reply is one of some options."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from rapcal_hf.core.reasoning import final_answer
from rapcal_hf.core.span import Span
from rapcal_hf.data import Row, Table
from rapcal_hf.data.columns import keep_original
from rapcal_hf.data.gold import CHOICE_COLUMNS, choices_of
from rapcal_hf.data.labels import for_each_row, structure_of
from rapcal_hf.data.plain import BadValue, is_blank, listing, plain, show
from rapcal_hf.data.values import PARSERS
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import GraderSpec, NamedGrader, get_grader, question_text
from rapcal_hf.grading.long_replies import READ_WHOLE
from rapcal_hf.grading.readings import Case, UndecidedError
from rapcal_hf.tasks.task import Task

MAX_OPTIONS = 1000
NOT_AN_OPTION = "not_an_option"
CALIBRATOR_NAMES = ("default", "temperature", "vector", "spline", "ace-temperature", "ace-vector", "ace-spline")


def one_line(option: str) -> str:
    """An option as the model reads it. A line break would end the reply."""
    return " ".join(unicodedata.normalize("NFC", option).split())


class Choice(NamedTuple):
    """A scored row: its options with their probabilities, the chosen one, and the gold ones, if it has any."""

    probabilities: dict[str, float]
    chosen: str
    right: list[str]

    @classmethod
    def of(cls, row: Row) -> "Choice | None":
        """Read a row that has `choices` and `choice_probs`.

        >>> Choice.of({"choices": ["yes", "no"], "choice_probs": "[0.2, 0.8]", "answers": ["Yes"]})
        Choice(probabilities={'yes': 0.2, 'no': 0.8}, chosen='no', right=['yes'])
        """
        options = list(choices_of(row).values())
        if not options or (given := structure_of(row, "choice_probs")) is None:
            return None
        try:
            numbers = np.array(PARSERS["token_probs"](given), dtype=float)
        except BadValue as error:
            raise BadValue(f"`choice_probs` {error}") from None
        if len(numbers) != len(options):
            raise BadValue(f"`choice_probs` has {len(numbers)} probabilities for {len(options)} `choices`")
        chosen = row["prediction"] if row.get("prediction") in options else options[numbers.argmax()]
        gold = row.get("answers") or ()
        folded = {answer.strip().casefold() for answer in gold}
        right = [one for one in options if one in gold] or [one for one in options if one.strip().casefold() in folded]
        return cls(dict(zip(options, numbers.tolist(), strict=True)), chosen, right)

    @property
    def gold(self) -> str:
        return self.chosen if self.chosen in self.right else self.right[0]


class OptionTask(Task):
    """A task whose reply is one of the row's `choices`. Every option is scored, and nothing is generated.

    A row's options come from `options`: its `choices`, or else the setting of that name. A subclass sets `name` and
    `prompt`, and overrides `shown` to write those options into the question.
    """

    head_type = "option"
    input_columns = ("choices",)
    setting_names = ("choices", "calibrator")
    void_flags = frozenset({NOT_AN_OPTION})
    reply_columns = ("choice_probs", "choice_set")
    # The gold option is far more informative than a label on the chosen one.
    labelling_advice = "give each its correct option in a new column `answers` (better than labelling `correct`)"

    def stored_setting(self, name: str, value: object) -> object:
        if name == "choices":
            return _checked_options({"choices": value})
        if name != "calibrator":
            return super().stored_setting(name, value)
        if value not in CALIBRATOR_NAMES:
            raise InputError(f"There is no calibrator called {value!r}. Choose {', '.join(CALIBRATOR_NAMES)}.")
        return value

    def options(self, row: Row) -> list[str]:
        """The row's own options, or else those of `--choices`."""
        if any(not is_blank(row.get(column)) for column in CHOICE_COLUMNS):
            return _checked_options(row)
        if not isinstance(given := self.settings.get("choices"), list):
            raise InputError("it has no options. Give --choices, or a column `choices` with a list in each row.")
        return list(given)

    def cloze(self, row: Row) -> Row | None:
        """The row as a backend receives it when the options are not listed. None if that would make no sense."""
        return None

    def with_options(self, row: Row) -> Row:
        """The row with its options as a plain list in `choices`. Labelled options move to `choices_original`."""
        options = self.options(row)
        listed = {**row, "choices": options}
        if choices_of({"choices": row.get("choices")}) not in ({}, choices_of(listed)):
            keep_original(listed, "choices", row["choices"])
        return listed

    def gold_positions(self, row: Row) -> list[int]:
        """The positions of the row's `answers` among its options."""
        options, answers = self.options(row), row.get("answers") or []
        found = {position_of(answer, options) for answer in answers} - {None}
        if answers and not found:
            is_number = answers[0].isdecimal()
            raise InputError(
                f"the gold answer {show(answers[0])} is not one of the options: {listing(options)}. "
                + ("If it is a position, give --answers-as index or index1." if is_number else "Correct either.")
            )
        return sorted(position for position in found if position is not None)

    def position_meant(self, row: Row, reply: str) -> int | None:
        """Which of the row's options a reply names, by its text or its letter. None if it names no single one."""
        return option_meant(reply, self.options(row), question_text(row))

    def check(self, rows: Table) -> None:
        for_each_row(rows, self.gold_positions)

    def check_training(self, grader: GraderSpec = "default", *, lora: bool = False) -> None:
        super().check_training(grader, lora=lora)
        if grader != "default":
            raise InputError(
                f"A `{self.name}` head learns which option is the gold one, and uses no grader. Leave out --grader."
            )

    def flags(self, row: Row, reply: str) -> list[str]:
        return [NOT_AN_OPTION] if self.position_meant(row, reply) is None else []

    def agree(self, row: Row, spans: Sequence[Span], other: str) -> list[float]:
        theirs = self.position_meant(row, other)
        return [float(theirs is not None and theirs == self.position_meant(row, span.text)) for span in spans]

    def grader_for(self, chosen: GraderSpec) -> NamedGrader:
        def decide(prediction: str, answers: Sequence[str], question: str, options: Sequence[str]) -> bool:
            options = options or self.options({})
            if (meant := option_meant(prediction, options, question)) is None and len(prediction) > READ_WHOLE:
                raise UndecidedError("The end of a long reply names no option.")
            return meant is not None and any(position_of(answer, options) == meant for answer in answers)

        return NamedGrader("the same option", decide) if chosen == "default" else get_grader(chosen)

    def has_gold(self, row: Row) -> bool:
        return bool(row.get("answers"))


def position_of(text: str, options: Sequence[str]) -> int | None:
    """The position of the option that equals `text`, ignoring spacing, and ignoring case if that is unambiguous.

    >>> position_of(" Refund", ["refund", "delivery"]), position_of("aA", ["AA", "Aa", "aa"])
    (0, None)
    """
    if text in options:
        return options.index(text)
    for form in (one_line, lambda option: one_line(option).casefold()):
        if (found := _only(form(option) == form(text) for option in options)) is not None:
            return found
    return None


def option_meant(reply: str, options: Sequence[str], question: str = "") -> int | None:
    """The position of the one option that a free-form reply names, by its text or its letter.

    >>> [option_meant(reply, ["Lima", "Cusco"]) for reply in ("It is Cusco.", "A", "Quito")]
    [1, 0, None]
    """
    if (spelled := position_of(final_answer(reply), options)) is not None:
        return spelled
    decide = get_grader()
    if len(reply) > READ_WHOLE:
        return _only(bool(decide.label(Case(reply, [option], question, options))) for option in options)
    return _only(decide(reply, [option], question, options) for option in options)


def _only(matches: Iterable[bool]) -> int | None:
    places = [place for place, is_match in enumerate(matches) if is_match]
    return places[0] if len(places) == 1 else None


def _checked_options(row: Row) -> list[str]:
    column = next((column for column in CHOICE_COLUMNS if not is_blank(row.get(column))), "choices")
    given = plain(row.get(column))
    options = list(choices_of({"choices": given}).values())
    if len(options) < 2:
        raise InputError(f'`{column}` must be a list of two or more texts, as in ["yes", "no"], found {show(given)}.')
    if len(options) > MAX_OPTIONS:
        raise InputError(f"`{column}` has {len(options):,} options, over the limit of {MAX_OPTIONS:,}.")
    read = list(map(one_line, options))
    if "" in read:
        raise InputError(f"option {read.index('') + 1} of `{column}` is empty. Fill it in, or remove it.")
    text, count = Counter(read).most_common(1)[0]
    if count > 1:
        raise InputError(f"`{column}` has the option {show(text)} {count} times. Remove the repeats.")
    if tagged := [text for text in read if final_answer(text) != text]:
        raise InputError(f"the option {show(tagged[0])} has a tag that marks a model's reasoning. Reword it.")
    return options
