"""The steps of `fit`, `adapt` and `recalibrate` for the task `choice`. Each changes the head, and none saves it.

Learning changes which option is chosen, and with it the label that a trainer would hold fixed. So these heads are
solved over all the options at once, without a trainer.
"""

import logging
from pathlib import Path

import numpy as np

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.calibration.option_fitting import (
    FEWEST_ROWS,
    Labelled,
    adapted,
    corrected,
    for_any_domain,
    with_sharpness,
)
from rapcal_hf.calibration.option_rules import OptionRules, OptionScores
from rapcal_hf.core.keys import Key
from rapcal_hf.core.keys_v1 import reader_key
from rapcal_hf.core.rows import Advance
from rapcal_hf.core.scorer import Scorer
from rapcal_hf.data import Row, Table
from rapcal_hf.data.journal import Journal, all_at_once, chunks_of
from rapcal_hf.data.labels import without_labels
from rapcal_hf.data.scores import with_confidence
from rapcal_hf.data.splits import as_held_out, few_groups_warning, fold_ids, split_by_question
from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import question_text
from rapcal_hf.heads.adaptation import assess_adaptation
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.records import TrainingRecord, record_traffic
from rapcal_hf.modeling.identity import is_same_backbone
from rapcal_hf.scoring.choice import ChoiceScorer, OptionRows
from rapcal_hf.tasks.choice.task import MultipleChoice, option_meant
from rapcal_hf.teachers.panel import Panel
from rapcal_hf.training.em import EMCalibrationConfig
from rapcal_hf.training.examples import WORK_FOLDER
from rapcal_hf.workflows._head_runs import record_held_out
from rapcal_hf.workflows._models import processes
from rapcal_hf.workflows._teachers import stored_opinions

logger = logging.getLogger(__name__)
_FOLDS = 5
_READ_COLUMNS = ("question", "context", "messages", "choices")


def read_choices(
    scorer: ChoiceScorer, table: Table, work_folder: Path, decoding: Decoding, title: str = "Reading"
) -> OptionRows:
    """Read every option of every row. Finished chunks are kept in `work_folder`, for a run that is stopped."""
    scorer.check(table, answered=False)
    table = table.with_rows(map(scorer.task.with_options, table))
    asked = table.with_rows({column: row[column] for column in _READ_COLUMNS if column in row} for row in table)

    def step(rows: Table, advance: Advance) -> list[Row]:
        return [scores._asdict() for scores in scorer.read_options(rows, decoding.batch_size, advance)]

    journal = Journal(None, Key("options", scorer.reader_digest(), reader_key(scorer) + "options"), folder=work_folder)
    journal.run(chunks_of(asked), all_at_once(step), title=title, total=len(table), processes=processes())
    return OptionRows(table, [OptionScores(**row) for _, rows in journal.outcomes(chunks_of(asked)) for row in rows])


def fit_choices(scorer: ChoiceScorer, read: OptionRows, args: EMCalibrationConfig, held_out: float) -> None:
    """Hold some labelled questions out, learn from all other rows, and measure."""
    read, head = _without_old_choices(read, scorer.task), scorer.head
    labelled = _labelled_positions(read, scorer.task)
    if len(labelled) < len(read):
        logger.warning("Using %d labelled rows; %d are unlabelled.", len(labelled), len(read) - len(labelled))
    among = read.table.select(labelled)
    trained, measured = (
        [labelled[at] for at in part] for part in split_by_question(among, held_out, args.seed, by_passage=True)
    )
    if held_out and not measured:
        logger.warning("All rows ask one question or share one `group`, so none is held out and nothing is measured.")
    elif held_out and (warning := few_groups_warning(among)):
        logger.warning("%s", warning)
    shown, training = read.select(sorted(set(range(len(read))) - set(measured))), read.select(trained)
    labels = _labels(training, scorer.task)
    rules = with_sharpness(adapted(OptionRules(), shown.scores), labels)
    folds = fold_ids(training.table, _FOLDS, args.seed)
    if args.expect_shift:
        scorer.rules = for_any_domain(corrected(rules, labels, folds)[0], labels)
    else:
        scorer.rules, _ = corrected(rules, labels, folds, _calibrator(scorer))
    head.config.training, head.record = _described("fit", training), TrainingRecord()
    head.record.add_seen(training.table)
    record_traffic(head.config, _scored(scorer, shown))
    if measured:
        rows = scorer.task.graded(_scored(scorer, read.select(measured)))
        record_held_out(head, as_held_out(rows, among=among), args.n_bins)


def adapt_choices(
    scorer: ChoiceScorer, read: OptionRows, folder: Path, source: Scorer | None = None, panel: Panel | None = None
) -> None:
    """Learn from the rows without their labels, and then from any opinions of the choices that this gives.

    Args:
        scorer: Its head gets the new rules.
        read: The target's rows.
        folder: The head's, where opinions are kept.
        source: A head of the same task, model and prompt hands on its rules, and may be `scorer` itself. Any other
            source gives opinions.
        panel: Teachers that have been prepared.
    """
    read, head = read.with_rows([without_labels(row) for row in read.table]), scorer.head
    start, seen, has_start = OptionRules(), set(), source is not None
    if isinstance(source, ChoiceScorer) and _read_alike(head.config, source.head.config):
        start, seen, source = source.rules, source.head.record.seen, None
    before = [found.max() for found in start.probabilities(read.scores)]
    scorer.rules = rules = adapted(start, read.scores)
    head.config.training, head.record = _described("adapt", read), TrainingRecord(set(seen))
    if source is None and panel is None:
        if not rules.by_classes and not has_start:
            logger.warning(
                "No %d rows share their options, so there is no bias for a class to remove, and the head gives the "
                "plain reading. Use `rapcal calibrate`, a --source or a --teacher.",
                FEWEST_ROWS,
            )
    elif judged := _judged(scorer, read, folder, source, panel):
        before = [row["confidence"] for row in judged.table]
        labels = [
            Labelled(scores, _predicted(row, scores), row["confidence"])
            for row, scores in zip(judged.table, judged.scores, strict=True)
        ]
        scorer.rules, _ = corrected(rules, labels, fold_ids(judged.table, _FOLDS))
    replies = _scored(scorer, read)
    after = [row["confidence"] for row in replies]
    head.config.training["adaptation"] = assess_adaptation(np.array(before), np.array(after), None)
    record_traffic(head.config, replies)


def recalibrate_choices(scorer: ChoiceScorer, read: OptionRows) -> None:
    """Correct the head's rules, and record how it does on each row when that row's fold is left out."""
    read, head = _without_old_choices(read, scorer.task), scorer.head
    read, earlier_rules = read.select(_labelled_positions(read, scorer.task)), scorer.rules
    if seen := sum(map(head.record.has_seen, read.table)):
        logger.warning("The head has already learned from %d of these rows, so the figures flatter it.", seen)
    labels, folds = _labels(read, scorer.task), fold_ids(read.table, _FOLDS)
    scorer.rules, out_of_fold = corrected(earlier_rules, labels, folds, _calibrator(scorer))
    rows = scorer.task.graded(read.table.with_rows(scorer.scored(read, out_of_fold)))
    before = scorer.scored(read.with_rows(rows), earlier_rules.probabilities(read.scores))
    earlier = {key: value for key, value in head.config.training.items() if not key.startswith("held_out")}
    head.config.training = {**earlier, "recalibrated_on": earlier.get("recalibrated_on", 0) + len(read)}
    flagged = [{**row, "flags": [*row["flags"], "out_of_fold"]} for row in rows]
    record_held_out(head, flagged, before=[row["confidence"] for row in before])
    head.record.add_seen(read.table)
    record_traffic(head.config, rows)


def _scored(scorer: ChoiceScorer, read: OptionRows) -> Table:
    return read.table.with_rows(scorer.scored(read))


def _read_alike(ours: HeadConfig, theirs: HeadConfig) -> bool:
    shared = ("reads", "prompt", "layer", "has_adapter")
    is_alike = all(getattr(ours, name) == getattr(theirs, name) for name in shared)
    return is_alike and is_same_backbone(ours.backbone, theirs.backbone)


def _judged(
    scorer: ChoiceScorer, read: OptionRows, folder: Path, source: Scorer | None, panel: Panel | None
) -> OptionRows:
    """The rows on whose choice there is an opinion, with that as their `confidence`."""
    read = read.with_rows(scorer.scored(read))
    read = read.select([index for index, row in enumerate(read.table) if not scorer.task.is_void(row)])
    if source is not None:
        found = (row["confidence"] for row in stored_opinions(source, read.table, folder / WORK_FOLDER))
        read = read.with_rows(list(map(with_confidence, read.table, found)))
    if panel is None:
        return read
    lesson = panel.teach(read.table, folder)
    scorer.head.config.training["teachers"] = list(lesson.teachers)
    judged = {index: row for index, row in enumerate(lesson.rows) if row is not None}
    return read.select(list(judged)).with_rows(list(judged.values()))


def _without_old_choices(read: OptionRows, task: MultipleChoice) -> OptionRows:
    """Where the right option is known, a head is judged by its own choice, and not by an earlier one."""
    return read.with_rows([task.unanswered(row) if task.has_gold(row) else row for row in read.table])


def _labelled_positions(read: OptionRows, task: MultipleChoice) -> list[int]:
    positions = [
        index
        for index, (row, scores) in enumerate(zip(read.table, read.scores, strict=True))
        if task.has_gold(row) or (row.get("correct") is not None and _predicted(row, scores))
    ]
    if not positions:
        raise InputError(
            f"{read.table.source} has no labels. Add gold `answers`, or `correct` beside a `prediction` that is one "
            "of the options."
        )
    return positions


def _labels(read: OptionRows, task: MultipleChoice) -> list[Labelled]:
    return [
        Labelled(scores, task.gold_positions(row))
        if task.has_gold(row)
        else Labelled(scores, _predicted(row, scores), float(row["correct"]))
        for row, scores in zip(read.table, read.scores, strict=True)
    ]


def _predicted(row: Row, scores: OptionScores) -> list[int]:
    meant = option_meant(row.get("prediction") or "", scores.options, question_text(row))
    return [] if meant is None else [meant]


def _calibrator(scorer: ChoiceScorer) -> str:
    return str(scorer.task.settings.get("calibrator", "default"))


def _described(stage: str, read: OptionRows) -> Row:
    return {
        "stage": stage,
        "rows": len(read),
        "domains": [Path(source).name if Path(source).exists() else source for source in read.table.sources],
    }
