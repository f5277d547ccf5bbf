import numpy as np
import pytest

from rapcal_hf.evaluation.plots import reliability_figure, risk_coverage_figure, to_svg


def test_reliability_figure_draws_each_bin_and_its_count():
    diagram, histogram = reliability_figure([0.1, 0.3, 0.9], [0, 1, 1], n_bins=2).axes
    assert diagram.lines[0].get_xydata() == pytest.approx(np.array([[0.2, 0.5], [0.9, 1]]))
    assert [bar.get_height() for bar in histogram.patches] == [2, 1]


def test_risk_curve_steps_from_no_coverage_to_the_error_rate():
    (axes,) = risk_coverage_figure([0.9, 0.5, 0.5, 0.5], [1, 1, 0, 0]).axes
    assert axes.lines[0].get_xydata().tolist() == [[0, 0], [0.25, 0], [1, 0.5]]


def test_names_stay_text_and_the_svg_is_reproducible():
    scores = {r"_cost $\bad$ <b>": [0.2, 0.8]}
    svg = to_svg(risk_coverage_figure(scores, [0, 1]))
    assert r"_cost $\bad$ &lt;b&gt;" in svg
    assert svg == to_svg(risk_coverage_figure(scores, [0, 1]))
