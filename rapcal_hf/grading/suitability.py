"""Notice answers that a built-in grader is not made for."""

from collections import defaultdict
from collections.abc import Mapping

from rapcal_hf.core.reasoning import final_answer
from rapcal_hf.data.table import Row
from rapcal_hf.grading.graders import GRADER_NAMES
from rapcal_hf.grading.matching.claims import marked_answer
from rapcal_hf.grading.structured import is_code, is_json

_LONGEST_GOLD, _LONGEST_PREDICTION = 30, 150  # words
# Below this share, odd rows are strays among short answers and not what the data is.
_COMMON = 0.1
_SEVERAL_LINES = (
    "a gold answer has several lines and is taken as one answer, which the prediction failed. "
    'If each line is right by itself, write them as a list: ["one", "two"].'
)
_REMEDIES = {
    "JSON": "that compares the fields that matter",
    "code": "that runs it",
    "long prose": "that asks a judge (or try --grader nli)",
}


def suitability_warnings(
    grader: str, graded: Mapping[int, Row], *, long_replies: bool = False
) -> dict[str, list[int]]:
    """Return what to warn of, each with the positions in `graded` that show it. A user's own grader is trusted."""
    if grader.partition(":")[0] not in GRADER_NAMES:
        return {}
    kinds = defaultdict(list)
    for index, row in graded.items():
        kinds[_kind(row, compares_overlap=grader.startswith(("f1", "rouge-l")), long_replies=long_replies)].append(
            index
        )
    warnings = {_SEVERAL_LINES: kinds["lines"]} if "lines" in kinds else {}
    for kind, remedy in _REMEDIES.items():
        if kinds[kind] and len(kinds[kind]) >= _COMMON * len(graded):
            problem = f"the `{grader}` grader does not suit answers that are {kind}: it is made for short facts."
            warnings[f"{problem} Give `correct` yourself, or name a --grader module:function {remedy}."] = kinds[kind]
    return warnings


def _kind(row: Row, *, compares_overlap: bool, long_replies: bool) -> str | None:
    """A worked solution counts by its result, and F1 and ROUGE are what people choose for prose."""
    answers = [row["answers"]] if isinstance(row["answers"], str) else row["answers"]
    prediction, *golds = (
        marked_answer(text) or text for text in (final_answer(row["prediction"]), *map(str, answers))
    )
    if any(map(is_json, [prediction, *golds])):
        return "JSON"
    if any(map(is_code, [prediction, *golds])):
        return "code"
    rambles = not long_replies and len(prediction.split()) > _LONGEST_PREDICTION
    is_long = rambles or min(len(gold.split()) for gold in golds) > _LONGEST_GOLD
    if is_long and not compares_overlap:
        return "long prose"
    return "lines" if not row["correct"] and any("\n" in gold.strip() for gold in golds) else None
