"""A promise needs rows that the head did not learn from. Later askings of its training questions are such rows."""

from collections import Counter

from rapcal_hf.data import Row, Table
from rapcal_hf.data.plain import has_flag
from rapcal_hf.data.splits import SEEN, TRAINING_ROW, asking_name, question_key, what_is_asked
from rapcal_hf.errors import InputError
from rapcal_hf.workflows._samples import Head

_REMEDY = (
    "Use the head's held_out.jsonl from `fit` or `calibrate`, or mark other rows: `rapcal pick --exclude` draws them."
)
_FEWEST_ASKED_ONCE, _NEARLY_ALL = 10, 0.95


def require_unseen(sample: Table, model: Head | None = None) -> None:
    """Refuse a labelled sample that is mostly the head's training rows, or was scored by other heads' folds."""
    of_all = f"of the {len(sample):,} labelled rows of {sample.source}"
    if folded := [index for index, row in enumerate(sample) if has_flag(row, "out_of_fold")]:
        raise InputError(
            f"The head was corrected on {len(folded):,} {of_all} (flag out_of_fold; the first is "
            f"{sample.where(folded[0])}), and their confidences are not its own, so nothing can be promised from "
            "them. Score other rows with it, and mark a sample from `rapcal pick`."
        )
    own = _distinct_askings([row for row in sample if has_flag(row, TRAINING_ROW)])
    if 2 * own > len(sample):
        raise InputError(
            f"The head was trained on {own:,} {of_all} (flag {TRAINING_ROW}), so nothing can be promised from them. "
            f"{_REMEDY} If they are later askings of its questions, give each an `id` or `time` of its own."
        )
    seen = [row for row in sample if has_flag(row, SEEN)]
    if 2 * len(seen) > len(sample) and _look_like_a_training_file(seen, model):
        raise InputError(
            f"The head was trained on the questions of {len(seen):,} {of_all} (flag {SEEN}), and they repeat too "
            f"seldom for later traffic, so nothing can be promised from them. {_REMEDY} If they are later askings "
            "with an `id` or `time` of their own, give --model."
        )


def _look_like_a_training_file(seen: list[Row], model: Head | None) -> bool:
    """Traffic that mostly asks the training questions again repeats some of them, and misses others."""
    askings = Counter(what_is_asked(row) or index for index, row in enumerate(seen))
    asked_once = sum(count == 1 for count in askings.values())
    if asked_once < max(_FEWEST_ASKED_ONCE, len(askings) / 4):
        return False
    if model is not None:
        from rapcal_hf.heads.records import TrainingRecord  # The Hub's client is slow to import.
        from rapcal_hf.heads.storage import require_head

        record = TrainingRecord.read(require_head(model))
        if record.knows_askings and all(map(asking_name, seen)):
            return False
        if len(askings) >= _NEARLY_ALL * record.n_questions > 0:
            return True
    return len(askings) >= _NEARLY_ALL * len(seen)


def _distinct_askings(rows: list[Row]) -> int:
    """An `id` that comes again names a question, and not one asking of it."""
    return len(
        {(asking_name(row), question_key(row)) if asking_name(row) else index for index, row in enumerate(rows)}
    )
