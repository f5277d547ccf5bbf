import math

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from rapcal_hf.backends.engine.distributions import Distributions
from rapcal_hf.calibration import logistic
from rapcal_hf.heads.adaptation import adaptation_report, assess_adaptation
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.fitting import standardise_on
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.readers.tokens import Readings


def test_the_default_features_by_hand():
    # Token 2 stops. The answer is token 0 and then token 1.
    probs = torch.tensor([[0.5, 0.25, 0.25], [0.1, 0.8, 0.1], [0.3, 0.1, 0.6]])
    tokens = Distributions(probs.log(), torch.tensor([2])).statistics(range(3), [0, 1, None])
    states = torch.tensor([9.0, 1.0, 2.0]).view(3, 1, 1)
    readings = Readings.from_positions([2], torch.zeros(3, dtype=torch.long), torch.arange(3), tokens, states)
    head = CalibrationHead(HeadConfig.for_backbone("linear", 3, lambda _: 1))
    features = head.features(readings, head.text_statistics([{"question": "Which Apollo?"}], ["apollo 11"]))
    names = [*head.config.statistics, *head.config.text_statistics, "state"]
    assert dict(zip(names, features[0].tolist(), strict=True)) == pytest.approx(
        {
            "joint_logit": math.log(0.4 / 0.6),
            "joint_probability": 0.4,
            "lowest_logit": 0,
            "first_entropy": 1.039721,
            "mean_entropy": (1.039721 + 0.639032) / 2,
            "restates_question": 0,
            "novelty": 2 / 8,
            "log_characters": math.log(10),
            "state": 1.5,
        },
        abs=1e-5,
    )
    assert head.predict(features) == pytest.approx([0.4]), "untrained, a head gives the likelihood"
    head.config.statistics = ("strongest_rival", "stop_log_prob")
    head.config.text_statistics = ("novel_likelihood", "has_digit")
    retired = head.features(readings, head.text_statistics([{"question": "Which Apollo?"}], ["apollo 11"]))
    assert retired[0, :4].tolist() == pytest.approx([math.log(0.25), math.log(0.6), 0.4 * 2 / 8, 1], abs=1e-5)


@pytest.mark.parametrize("block_rows", [4096, 7])
def test_the_solver_agrees_with_scikit_learn(monkeypatch, block_rows):
    monkeypatch.setattr(logistic, "_BLOCK_ROWS", block_rows)
    generator = np.random.default_rng(0)
    design = generator.normal(size=(50, 3)) * [5, 1, 0.1]
    labels = (design[:, 1] + generator.normal(size=50) > 0).astype(float)
    expected = LogisticRegression(fit_intercept=False, tol=1e-10).fit(design, labels).coef_[0]
    found = logistic.fit_logistic(design.__getitem__, np.arange(50), labels, np.zeros(50))
    assert found == pytest.approx(expected, abs=1e-5)


def test_the_report_gives_the_distance_and_notices_a_collapse():
    head = CalibrationHead(HeadConfig.without_backbone("raw_confidence"))
    standardise_on(head, torch.tensor([[0.0], [4.0]]))
    distance = head.distance_from_training(torch.tensor([[4.0], [6.0]]))
    middling, spread = np.array([0.45, 0.55]), np.array([0.1, 0.5])
    collapsed = " ".join(adaptation_report(assess_adaptation(spread, middling, distance)))
    assert "1.50 in the statistics" in collapsed
    assert "have collapsed" in collapsed
    healthy = " ".join(adaptation_report(assess_adaptation(spread, spread, None)))
    assert all(part in healthy for part in ("unknown", "Estimated accuracy: 30%", "have not collapsed"))
