"""The `choice` task: one of some options, each of which gets a probability."""

from collections.abc import Sequence

from rapcal_hf.core.prompt_config import PromptConfig
from rapcal_hf.data import Row
from rapcal_hf.data.gold import choices_of
from rapcal_hf.data.values import PROMPT_COLUMNS
from rapcal_hf.tasks.choice.report import ChoiceReport
from rapcal_hf.tasks.options import OptionTask, one_line


def _asking(options: Sequence[str], text: str) -> str:
    separator = " | " if any("," in option for option in options) else ", "
    listed = f"Options: {separator.join(map(one_line, options))}\n" if options else ""
    return f"{listed}Text: {text}"


def _asked(row: Row, options: Sequence[str]) -> Row:
    if not (turns := row.get("messages")):
        return {**row, "question": _asking(options, row["question"])} if row.get("question") else row
    last = max((place for place, turn in enumerate(turns) if turn["role"] == "user"), default=0)
    asked = {**turns[last], "content": _asking(options, turns[last].get("content") or "")}
    return {**row, "messages": [*turns[:last], asked, *turns[last + 1 :]]}


_EXAMPLES = (
    (("six", "four", "eight", "ten"), "How many legs does a spider have?", "eight"),
    (("chess", "farming", "poetry"), "The barley harvest began a week early this year.", "farming"),
    (
        ("to cool the engine", "to go faster", "to save fuel", "to see at night"),
        "Why do cars have headlights?",
        "to see at night",
    ),
    (("a liquid", "a gas", "a metal"), "When ice melts, it becomes", "a liquid"),
)


class MultipleChoice(OptionTask):
    """A class for a text, or the answer to a question with options. Each option is scored, and nothing is generated.

    >>> task = OptionTask.named("choice", choices=["refund", "delivery"])
    >>> print(task.shown({"question": "Where is my parcel?"})["question"])
    Options: refund, delivery
    Text: Where is my parcel?
    """

    name = "choice"
    # Without examples a small model copies the first option, whatever it is asked.
    prompt = PromptConfig(
        "Choose the option that best answers or describes each text.",
        [(_asking(options, text), answer) for options, text, answer in _EXAMPLES],
        "{question}\nAnswer or category:",
        use_chat_template=False,
    )
    report = ChoiceReport()
    sources = (
        *("choice_tickets", "choice_reviews", "choice_topics", "choice_emotions", "choice_intents"),
        *("choice_quiz", "choice_exam"),
    )

    def looks_like(self, row: Row) -> bool:
        return len(choices_of(row)) > 1

    def shown(self, row: Row) -> Row:
        return _asked(row, self.options(row))

    def cloze(self, row: Row) -> Row:
        return _asked({column: row[column] for column in PROMPT_COLUMNS if column in row}, ())
