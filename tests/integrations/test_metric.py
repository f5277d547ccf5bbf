import evaluate
import pytest

from rapcal_hf import EMCalibrationConfig, EMCalibrationTrainer
from rapcal_hf.errors import InputError
from rapcal_hf.integrations.metric import METRIC_PATH
from tests.support.mock_hub import serving_hub
from tests.support.tiny import labelled_rows, tiny_model


@pytest.fixture(scope="module")
def metric(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with serving_hub(home) as hub:
        loaded = evaluate.load(METRIC_PATH, cache_dir=str(home))
    assert hub.requests == []
    return loaded


def test_batches_add_up(metric):
    metric.add_batch(predictions=[0.95, 0.85], references=[True, False])
    metric.add(prediction=0.15, reference=0)
    found = metric.compute()
    assert (found["n"], found["auroc"]) == (3, 1.0)
    assert found["ece"] == pytest.approx((0.05 + 0.85 + 0.15) / 3, abs=1e-12)
    assert metric.compute(predictions=[0.9, 0.3], references=[0, 1], n_bins=1)["ece"] == pytest.approx(0.1)


@pytest.mark.parametrize(("predictions", "references"), [([0.5, 0.5], [0.9, 0]), ([2.5, -1.0], [1, 0])])
def test_soft_labels_and_logits_are_refused(metric, predictions, references):
    with pytest.raises(InputError):
        metric.compute(predictions=predictions, references=references)


def test_it_works_in_compute_metrics(metric, tmp_path):
    def compute_metrics(found):
        return {"mine": metric.compute(predictions=found.predictions, references=found.label_ids)["brier"]}

    rows, args = labelled_rows(12), EMCalibrationConfig(output_dir=str(tmp_path))
    trainer = EMCalibrationTrainer(tiny_model(), args, train_dataset=rows, compute_metrics=compute_metrics)
    trainer.train()
    errors = [(c - row["correct"]) ** 2 for c, row in zip(trainer.model.score(rows), rows, strict=True)]
    assert trainer.evaluate(rows)["eval_mine"] == pytest.approx(sum(errors) / 12, abs=1e-5)
