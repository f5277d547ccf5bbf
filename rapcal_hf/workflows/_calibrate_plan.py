"""What `calibrate` does with each of the user's rows. It is decided before any model runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from rapcal_hf.core.passages import has_context
from rapcal_hf.data import Table
from rapcal_hf.data.splits import group_of, prompt_key, split_by_question
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.tasks import Task
from rapcal_hf.training.labels import FEWEST_TO_ADAPT, labels_or_gold
from rapcal_hf.workflows._head_runs import ESTIMATORS

# A head that is trained on fewer rows is worse than its source. Fewer labels are too few to hold any out.
FEWEST_ROWS = 100
# With this many labels, a source adds too little to be worth running.
ENOUGH_LABELS = 1000


@dataclass(frozen=True)
class Plan:
    """Positions of rows, by their use.

    Attributes:
        adapting: The head is adapted to these, without their labels. There are none if they would be too few.
        labelled: The head is trained on these rows' labels.
        held_out: Labelled rows that nothing learns from, not even a teacher's opinion of them.
        tries_fit: Whether a head that is fitted on the labels alone is a candidate too.
        fewest: How many rows adapting needs.
    """

    adapting: Sequence[int] = ()
    labelled: Sequence[int] = ()
    held_out: Sequence[int] = ()
    tries_fit: bool = False
    fewest: int = FEWEST_ROWS

    @property
    def needs_source(self) -> bool:
        """Whether a head that was trained on other data would help."""
        return bool(self.adapting) or len(self.labelled) < ENOUGH_LABELS


def fewest_to_adapt(task: Task, given: HeadConfig | None) -> int:
    """The rows that adapting needs without a teacher. Few will do if it only moves a bundled head's logits."""
    is_bundled = given is None or not given.training or "bundled" in given.training
    is_current = given is None or set(given.text_statistics).isdisjoint(task.retired_statistics)
    return FEWEST_TO_ADAPT if task.portable_statistics is not None and is_bundled and is_current else FEWEST_ROWS


def plan_for(
    rows: Table,
    task: Task,
    held_out: float,
    seed: int,
    *,
    has_teachers: bool,
    needs_context: bool = False,
    given: HeadConfig | None = None,
) -> Plan:
    """Divide the rows. `held_out` is the share of the labelled ones that is set aside, if they are enough.

    With `needs_context`, for a head that has only readers, a row without context has no use. `given` is the
    config of a head that the run starts from.

    >>> rows = Table({"question": f"What is {n} + 1?", "answers": [str(n + 1)] * (n < 200)} for n in range(300))
    >>> plan = plan_for(rows, Task.named("short"), 0.2, seed=0, has_teachers=False)
    >>> len(plan.adapting), len(plan.labelled), len(plan.held_out)
    (260, 160, 40)
    """
    kind, has_label = ESTIMATORS[task.head_type], labels_or_gold(rows, task)
    usable = [i for i, row in enumerate(rows) if not needs_context or has_context(task.shown(row))]
    labelled, unlabelled = ([i for i in usable if has_label[i] is wanted] for wanted in (True, False))
    parts = split_by_question(rows.select(labelled), held_out, seed, by_passage=True)  # It rejects a bad share.
    spared: list[int] = []
    if has_many := len(labelled) >= FEWEST_ROWS:
        labelled, spared = ([labelled[i] for i in part] for part in parts)
    # A log repeats its questions, and a held-out one must stay unseen by the head.
    asked = partial(prompt_key, columns=task.input_columns)
    questions, groups = ({key(rows[index]) for index in spared} - {"", None} for key in (asked, group_of))
    unlabelled = [i for i in unlabelled if asked(rows[i]) not in questions and group_of(rows[i]) not in groups]
    adapting, fewest = sorted([*unlabelled, *labelled]), fewest_to_adapt(task, given)
    if has_teachers and len(unlabelled) >= FEWEST_ROWS:
        # A head does well on a row that a teacher judged, which would bias the correction on that row's label.
        adapting = unlabelled
    elif kind.needs_supervision and not has_teachers:
        adapting = adapting if len(usable) >= fewest and len(labelled) < ENOUGH_LABELS else []
    return Plan(adapting, labelled, spared, tries_fit=has_many and kind.fit_is_distinct, fewest=fewest)
