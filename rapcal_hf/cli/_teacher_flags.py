"""The flags that name teachers and say how they are asked."""

import argparse
import json
from dataclasses import fields
from typing import TypedDict

from rapcal_hf.cli._model_flags import add_flag
from rapcal_hf.teachers import TeacherConfig


class TeacherArguments(TypedDict):
    teachers: list[str]
    teacher_config: TeacherConfig


class _Repeated(argparse.Action):
    """As `append`, but the command line's values replace a recipe's and do not join them."""

    def __call__(self, _: object, flags: argparse.Namespace, value: object, __: str | None = None) -> None:
        earlier = getattr(flags, self.dest)
        setattr(flags, self.dest, [value] if earlier is self.default else [*earlier, value])


def add_teacher_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("teachers", "A teacher runs only in training. The saved head needs none.")
    add_flag(
        group,
        "teacher",
        action=_Repeated,
        metavar="SPEC",
        help="samples[:N], a model id or a head, a URL, nli[:ID], column:NAME or package.module:function; repeatable",
    )
    add_flag(group, "teacher-model", action=_Repeated, metavar="NAME", help="the model at each URL, in their order")
    for name, metavar, kind, help in [
        ("api-key-env", "NAME", str, "the environment variable with their key (default: OPENAI_API_KEY)"),
        ("extra-body", "JSON", json.loads, "more fields for each request; null leaves one out"),
        ("concurrency", "N", int, f"requests at once (default: {TeacherConfig.concurrency})"),
        ("timeout", "SECONDS", float, f"for a request or a function's call (default: {TeacherConfig.timeout:g})"),
        ("max-rows", "N", int, "cap the cost: ask each teacher about at most N rows"),
        ("max-failures", "SHARE", float, f"stop if one fails on more rows (default: {TeacherConfig.max_failures})"),
    ]:
        add_flag(group, f"teacher-{name}", metavar=metavar, type=kind, help=help)
    text = "let a URL on another machine judge the source's held-out rows too, to learn how far to trust it"
    add_flag(group, "teacher-send-source-rows", action="store_true", default=None, help=text)


def teacher_arguments(flags: argparse.Namespace) -> TeacherArguments:
    """The workflow's keyword arguments that the flags above set."""
    given = {entry.name: getattr(flags, f"teacher_{entry.name}", None) for entry in fields(TeacherConfig)}
    settings = {name: value for name, value in {**given, "models": flags.teacher_model}.items() if value is not None}
    teachers = [flags.teacher] if isinstance(flags.teacher, str) else flags.teacher or []
    return {"teachers": teachers, "teacher_config": TeacherConfig(**settings)}
