import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rapcal_hf.heads.dependence import fit_dependence, joint_confidence

CONFIDENCES = st.lists(st.floats(1e-6, 1), min_size=1, max_size=12)
WEIGHTS = st.lists(st.floats(-3, 3), min_size=2, max_size=2)


@settings(derandomize=True, max_examples=100)
@given(CONFIDENCES, WEIGHTS)
def test_a_reply_is_no_surer_than_its_least_sure_span(confidences, weights):
    assert 0 <= joint_confidence(confidences, weights) <= min(confidences) * (1 + 1e-9)
    assert joint_confidence(confidences[:1], weights) == pytest.approx(confidences[0])
    assert joint_confidence(confidences, [0, 0]) == pytest.approx(math.prod(confidences))
    assert joint_confidence([*confidences, 0.0], weights) == 0


@pytest.mark.parametrize("truth", [math.prod, min])
def test_it_learns_whether_spans_fail_alone_or_together(truth):
    draw = np.random.default_rng(0)
    replies = [draw.uniform(0.6, 1, draw.integers(1, 9)).tolist() for _ in range(2000)]
    weights = fit_dependence(replies, [draw.random() < truth(reply) for reply in replies])
    assert np.mean([abs(joint_confidence(reply, weights) - truth(reply)) for reply in replies]) < 0.025
