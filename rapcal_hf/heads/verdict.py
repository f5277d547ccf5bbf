"""`calibrate`'s summary of a head, for the terminal, for Python and for the model card."""

import os
import shlex
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from rapcal_hf.heads.adaptation import Teaching, teaching_report

# Stands for the head's folder in a stored command, so that a head can be moved and shared.
HEAD = "{head}"
UNKNOWN_FOLDER = "path/to/head"
_TITLE_WIDTH, _LINE_WIDTH = 14, 100


@dataclass(frozen=True)
class Verdict:
    """What a head was trained on, what was measured, and what to do next. Print it.

    Attributes:
        learned: Sentences on the rows, labels and teachers that shaped the head.
        measured: Sentences on the metrics from held-out labels.
        estimated: Sentences on what was not measured.
        advice: The one step that would help most.
        commands: The command lines that take that step, in order.
    """

    learned: Sequence[str]
    measured: Sequence[str]
    estimated: Sequence[str]
    advice: str
    commands: Sequence[str]

    @property
    def sections(self) -> dict[str, str]:
        """Each part as a paragraph, by its title."""
        parts = {"Learned from": self.learned, "Measured": self.measured, "Not measured": self.estimated}
        return {title: " ".join(sentences) for title, sentences in parts.items() if sentences} | {"Next": self.advice}

    def __str__(self) -> str:
        margin = " " * _TITLE_WIDTH
        paragraphs = (
            textwrap.fill(
                text,
                _LINE_WIDTH,
                initial_indent=title.ljust(_TITLE_WIDTH),
                subsequent_indent=margin,
                break_on_hyphens=False,
            )
            for title, text in self.sections.items()
        )
        return "\n".join([*paragraphs, "", *(f"  {command}" for command in self.commands)])

    def stored(self, fingerprint: str) -> dict[str, object]:
        """The entry `training["verdict"]` of the head with this fingerprint."""
        return {**asdict(self), "fingerprint": fingerprint}


def read_verdict(
    training: Mapping[str, Any],
    fingerprint: str,
    folder: str | os.PathLike[str] | None = None,
    quote: Callable[[str], str] = str,
) -> Verdict | None:
    """The verdict in a head's `config.training`, unless it has none or has changed since.

    Args:
        training: The head's `config.training`.
        fingerprint: The head's current fingerprint.
        folder: Where the head is, for the commands.
        quote: Applied to what the user wrote: the names of teachers.

    >>> stored = Verdict(["Ten rows."], [], [], "Look at it.", ["ls {head}"]).stored("f00d")
    >>> read_verdict({"verdict": stored}, "f00d", "my head/").commands
    ["ls 'my head'"]
    """
    stored = dict(training.get("verdict", {}))
    if stored.pop("fingerprint", None) != fingerprint:
        return None
    verdict, path = Verdict(**stored), Path(folder or UNKNOWN_FOLDER).expanduser()
    # A new head is named after this one, and a name that starts with a hyphen would be taken for a flag.
    head = shlex.quote(str(path.resolve() if path.name in ("", "..") or str(path).startswith("-") else path))
    commands = [command.replace(HEAD, head) for command in verdict.commands]
    return replace(verdict, learned=[*verdict.learned, *on_teachers(training, quote)], commands=commands)


def on_teachers(training: Mapping[str, Any], quote: Callable[[str], str]) -> list[str]:
    """A sentence on each teacher in a head's `config.training`. Its name is the user's text, so it is quoted."""
    teachers: Sequence[Teaching] = training.get("teachers", ())
    return teaching_report({**teacher, "name": quote(teacher["name"])} for teacher in teachers)
