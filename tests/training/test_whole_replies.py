"""A head of a task with spans, taught by labels of whole replies."""

import numpy as np
import pytest

from rapcal_hf import CalibrationHead, workflows
from rapcal_hf.data import Table
from rapcal_hf.modeling.opening import open_model
from rapcal_hf.training.rank_push import RankPushConfig, RankPushTrainer
from rapcal_hf.training.span_estimator import SpanEstimator
from tests.support.toy_backend import Parrot
from tests.support.toy_task import WordList


class Unmarked(WordList):
    name = "unmarked_words"
    spans_depend = True
    span_labels = WordList.__base__.span_labels


def replies(count, seed, together):
    """A word that the question lacks is wrong half of the time: each by itself, or all of a reply at once."""
    draw, rows = np.random.default_rng(seed), []
    for number in range(count):
        is_new = draw.random(draw.integers(2, 6)) < 0.4
        chance = 0.5 ** (min(1, is_new.sum()) if together else is_new.sum())
        prediction = " ".join(np.where(is_new, "um", "ah"))
        rows.append({"question": f"ah {seed} {number}", "prediction": prediction, "correct": draw.random() < chance})
        rows[-1]["chance"] = chance
    return rows


@pytest.mark.parametrize("together", [False, True])
def test_it_finds_the_doubtful_words_and_is_calibrated_for_the_reply(together, tmp_path):
    workflows.fit(replies(600, 0, together), model=Parrot(), task=Unmarked.name, out=tmp_path, disable_tqdm=True)
    rows = workflows.score(replies(100, 1, together), model=tmp_path)
    words = {"um": [], "ah": []}
    for row in rows:
        for span in row["spans"]:
            words[row["prediction"][span["start"] : span["end"]]].append(span["confidence"])
    assert np.mean(words["um"]) < 0.7 < 0.9 < np.mean(words["ah"])
    assert np.mean([abs(row["confidence"] - row["chance"]) for row in rows]) < (0.11 if together else 0.09)
    over_product = CalibrationHead.from_pretrained(tmp_path).reply_confidence([0.5] * 3) / 0.5**3
    assert (over_product > 1.25) == together


def test_the_label_of_a_whole_reply_does_not_reach_an_adapted_head(tmp_path):
    rows = Table({**row, "confidence": row["chance"] * 0.9} for row in replies(30, 0, together=True))
    scorer = open_model(Parrot(), {"task": Unmarked.name})
    graded = SpanEstimator(scorer, tmp_path).read(rows)
    args = RankPushConfig(tmp_path, max_steps=1, save_strategy="no", disable_tqdm=True)
    RankPushTrainer(scorer, args, train_dataset=graded).train()
    assert scorer.head.dependence.tolist() == pytest.approx([0, 0], abs=1e-4), "the source's spans multiply"


def test_em_cycles_take_the_inferred_labels_of_spans():
    head = workflows.fit(replies(200, 0, False), model=Parrot(), task=Unmarked.name, em_cycles=2, disable_tqdm=True)
    (row,) = workflows.score([{"question": "ah 1", "prediction": "ah um"}], model=head)
    assert row["spans"][0]["confidence"] > row["spans"][1]["confidence"]


def test_spans_learn_from_a_function_that_scores_whole_replies():
    rows = replies(200, 0, together=False)
    options = {"model": Parrot(), "task": Unmarked.name, "disable_tqdm": True}
    head = workflows.adapt(rows, source=lambda rows: [0.9 * row["chance"] for row in rows], **options)
    good, bad = workflows.score([{"question": "ah 1", "prediction": text} for text in ("ah ah", "um um")], model=head)
    assert good["confidence"] > bad["confidence"] + 0.2
