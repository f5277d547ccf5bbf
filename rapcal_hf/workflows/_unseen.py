"""A promise needs rows that the head did not learn from. Later askings of its training questions are such rows."""

from rapcal_hf.data import Row, Table
from rapcal_hf.data.splits import SEEN, TRAINING_ROW, asking_name, question_key, what_is_asked
from rapcal_hf.errors import InputError
from rapcal_hf.workflows._samples import Head

_REMEDY = (
    "Use the head's held_out.jsonl from `fit` or `calibrate`, or mark other rows: `rapcal pick --exclude` draws them."
)
# Traffic that mostly asks the training questions again also repeats them. So many rows without a repeat show that
# they are no such traffic.
_FEWEST_SEEN, _DISTINCT_SHARE = 10, 0.95


def has_flag(row: Row, flag: str) -> bool:
    return flag in (row.get("flags") or ())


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
    is_mostly_seen = len(seen) >= _FEWEST_SEEN and 2 * len(seen) > len(sample)
    has_repeats = len({what_is_asked(row) or index for index, row in enumerate(seen)}) < _DISTINCT_SHARE * len(seen)
    if is_mostly_seen and not has_repeats and not (model and all(map(asking_name, seen)) and _knows_askings(model)):
        raise InputError(
            f"The head was trained on the questions of {len(seen):,} {of_all} (flag {SEEN}), and each comes once, as "
            f"in its training file, so nothing can be promised from them. {_REMEDY} If they are later askings with an "
            "`id` or `time` of their own, give --model."
        )


def _distinct_askings(rows: list[Row]) -> int:
    """An `id` that comes again names a question, and not one asking of it."""
    return len(
        {(asking_name(row), question_key(row)) if asking_name(row) else index for index, row in enumerate(rows)}
    )


def _knows_askings(model: Head) -> bool:
    from rapcal_hf.heads.records import TrainingRecord  # The Hub's client is slow to import.
    from rapcal_hf.heads.storage import require_head

    return TrainingRecord.read(require_head(model)).knows_askings
