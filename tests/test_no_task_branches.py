"""Nothing outside `rapcal_hf/tasks/` knows one task from another."""

import ast
import re
from pathlib import Path

import pytest

import rapcal_hf
from rapcal_hf.tasks import OptionTask
from rapcal_hf.tasks.registry import task_class

PACKAGE = Path(rapcal_hf.__file__).parent
NAMES = {folder.parent.name for folder in PACKAGE.glob("tasks/*/__init__.py")}
CLASSES = {OptionTask.__name__, *(task_class(name).__name__ for name in NAMES)}
# They say which kind a task is. Outside, a method of `Task` must do the thing itself.
FLAGS = {"lists_spans", "has_options", "exact_gold", "gold_labels_spans"}
# These may be passed on or used as keys, and compared only with another task's.
VALUE = re.compile(r"(task\.head_type|DEFAULT_TASK)$")
# To look for a particular name in one of these is to ask which task it is.
DECLARED = re.compile(r"task\.(input_columns|setting_names|reply_columns|void_flags|settings)\b")
# Only a task's own report computes, prints or shows these parts of what `evaluate` returns.
OWN_METRICS = {"by_name", "by_class", "macro_f1", "constant_log_loss"}
# By folder, the words that are spelt like a task's name and mean something else: a flag, a field of some APIs'
# replies, and a length of Babel's formats. They pass only on a line that does not mention a task.
HOMONYMS = {"cli": {"json"}, "data": {"reasoning"}, "grading": {"short"}}
QUOTED_NAME = re.compile(rf"""(["'`])({"|".join(NAMES)})\1|\b({"|".join(FLAGS | OWN_METRICS)})\b""")


def imports_a_task(module):
    return re.search(rf"(^|\.)tasks\.({'|'.join(NAMES)})(\.|$)", module)


def has_text_literal(node):
    return any(isinstance(part, ast.Constant) and isinstance(part.value, str) for part in ast.walk(node))


def is_branch(node, lines, homonyms):
    match node:
        case ast.Constant(str(text)):
            is_homonym = text in homonyms and "task" not in lines[node.lineno - 1].lower()
            return (text in NAMES | FLAGS | OWN_METRICS and not is_homonym) or imports_a_task(text)
        case ast.Import(aliases):
            return any(imports_a_task(alias.name) for alias in aliases)
        case ast.ImportFrom(module, aliases):
            return any(imports_a_task(f"{module}.{alias.name}") for alias in aliases)
        case ast.Attribute(attr=name):
            return name in FLAGS
        case ast.Call(ast.Name("isinstance" | "issubclass"), [_, classes]) | ast.MatchClass(classes):
            return CLASSES.intersection(re.findall(r"\w+", ast.unparse(classes)))
        case ast.Compare(left, _, others):
            sides = (left, *others)
            if any(DECLARED.search(ast.unparse(side)) for side in sides) and any(map(has_text_literal, sides)):
                return True
            return len({bool(VALUE.search(ast.unparse(side))) for side in sides}) > 1
        case ast.Match(subject):
            return VALUE.search(ast.unparse(subject))
    return False


def branches_in(source, suffix=".py", homonyms=()):
    """The numbers of the lines that tell tasks apart."""
    lines = source.splitlines()
    if suffix == ".py":
        return sorted({node.lineno for node in ast.walk(ast.parse(source)) if is_branch(node, lines, homonyms)})
    return [number for number, line in enumerate(lines, 1) if QUOTED_NAME.search(line)]


def test_nothing_outside_the_tasks_branches_on_one():
    files = [path for suffix in ("py", "jinja", "html", "js") for path in PACKAGE.rglob(f"*.{suffix}")]
    outside = {path.relative_to(PACKAGE).as_posix(): path for path in files if PACKAGE / "tasks" not in path.parents}
    assert {"short", "chat", "choice", "json", "reasoning"} <= NAMES
    assert {"heads/card.md.jinja", "workflows/__init__.py"} <= outside.keys()
    found = [
        f"{name}:{line}"
        for name, path in outside.items()
        for line in branches_in(path.read_text(encoding="utf-8"), path.suffix, HOMONYMS.get(name.split("/")[0], ()))
    ]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    "source",
    [
        'task.name == "chat"',
        '{"json": fields}.get(name)',
        "from rapcal_hf.tasks.json.schemas import Schema",
        "from rapcal_hf.tasks import choice",
        "from ..tasks.chat import Chat",
        "import rapcal_hf.tasks.reasoning",
        'import_module("rapcal_hf.tasks.short")',
        "isinstance(task, OptionTask | None)",
        "issubclass(cls, tasks.JsonFields)",
        "match task:\n    case Chat(): pass",
        "spans if head.task.lists_spans else None",
        'getattr(task, "has_options")',
        "task.head_type != SPAN",
        "match task.head_type:\n    case _: pass",
        "task.name == DEFAULT_TASK",
        '"schema" in task.input_columns',
        '"choices" not in scorer.task.settings',
        'task.reply_columns == ("final_answer",)',
        'result["spans"]["by_name"]',
    ],
)
def test_a_branch_in_python_is_found(source):
    assert branches_in(source)


def test_a_homonym_passes_only_away_from_a_task():
    assert branches_in('flags = ["json"]\nargs.task == "json"', homonyms={"json"}) == [2]


@pytest.mark.parametrize(
    "source",
    [
        '{% if task == "chat" %}',
        "{% if task.lists_spans %}",
        '<label data-task="json">',
        "task === 'choice'",
        "{{ result.choices.by_class }}",
    ],
)
def test_a_branch_in_a_template_or_page_is_found(source):
    assert branches_in(f"<p>\n{source}", ".html") == [2]


@pytest.mark.parametrize(
    "source",
    [
        "HEADS[task.head_type]",
        "name in task.input_columns",
        "Task.named(name or DEFAULT_TASK)",
        "ours.task.name != theirs.task.name",
        "source.task.head_type == task.head_type",
        "from rapcal_hf.tasks.options import OptionTask",
        '"Give --task chat or json."',
    ],
)
def test_using_a_task_is_no_branch(source):
    assert not branches_in(source)
