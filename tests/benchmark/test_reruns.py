"""A second run into the same folder gives what a first one would, and runs no model on a row that it has met."""

import json
import os
import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

from rapcal_hf.backends.local import LocalBackend
from rapcal_hf.baselines import Likelihood, Method, RAPCal, likelihood, p_true
from rapcal_hf.baselines.caching import CachingBackend
from rapcal_hf.benchmark import run_benchmark, runner
from rapcal_hf.benchmark.methods import METHODS
from rapcal_hf.benchmark.models import cached_backend
from rapcal_hf.calibration import PlattScaling
from rapcal_hf.core.keys import digest_of
from rapcal_hf.core.prompt_config import PromptConfig
from rapcal_hf.data import Table, write_table
from tests.support.tiny import SHORT_PROMPT, WORDS, labelled_rows, questions, tiny_model
from tests.support.weights import change_weights


class Constant(Method):
    level = 0.25

    def score(self, rows, backend):
        return [float(os.environ.get("CONSTANT_LEVEL", self.level))] * len(rows)


@pytest.fixture
def run(tmp_path, backbone_folder, monkeypatch):
    monkeypatch.setattr("rapcal_hf.benchmark._run.plots_of", lambda _: {})
    shutil.copytree(backbone_folder, tmp_path / "model")
    for seed, name in enumerate("ab"):
        write_table([{"question": q, "answers": WORDS[:30]} for q in questions(50, seed)], tmp_path / f"{name}.jsonl")
    recipe = {"models": [str(tmp_path / "model")], "sources": ["a.jsonl"], "targets": ["b.jsonl"], "n_resamples": 2}

    def briers(*methods, out="out", **changes):
        places = {"out": tmp_path / out, "data_dir": tmp_path}
        run_benchmark(recipe, methods=list(methods), prompt={**SHORT_PROMPT, "max_new_tokens": 1}, **places, **changes)
        return [record["brier"] for record in json.loads((tmp_path / out / "results.json").read_text())]

    return briers


@contextmanager
def no_passes():
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(LocalBackend, "engine")
        yield


def halved_score(self, rows, model, score=Method.score):
    return score(self, rows, model) / 2


CHANGES = {
    "its code": ("likelihood", Likelihood, "_score", lambda self, rows, backend: [0.5] * len(rows)),
    "a helper": ("likelihood", likelihood, "_likelihood", lambda rows, *_: np.full(len(rows), 0.5)),
    "a base class": ("likelihood", Method, "score", halved_score),
    "a default": ("likelihood", Likelihood.__init__, "__defaults__", (True,)),
    "a calibrator": ("platt", PlattScaling, "predict", lambda self, scores: np.full(len(scores), 0.5)),
    "a class attribute": (Constant, Constant, "level", 0.5),
    "what is made of a model's reply": ({"method": "p_true", "shots": [0]}, p_true, "_LEAST_VERDICT", 2),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_method_gives_new_figures_from_the_same_passes(run, monkeypatch, change, tmp_path):
    method, *patch = CHANGES[change]
    for seed, name in enumerate("ab"):
        write_table(labelled_rows(40, seed), tmp_path / f"{name}.jsonl")
    before = run(method)
    monkeypatch.setattr(*patch)
    with no_passes():
        after = run(method)
    assert before != after == run(method, out="new")


def test_a_users_method_may_read_anything(run, monkeypatch):
    before = run(Constant)
    monkeypatch.setenv("CONSTANT_LEVEL", "0.9")
    assert run(Constant) != before


def test_an_unchanged_method_is_not_run_again(run, monkeypatch):
    methods = ["platt", "rapcal", "recalibrated", "verbalised", "self_consistency"]
    before = run(*methods)
    monkeypatch.delattr(runner, "_score")
    assert run(*methods) == before


@pytest.mark.parametrize(("level", "calls"), [(0.25, 4), (0.75, 6)])
def test_a_stopped_run_of_a_users_method_resumes_unless_it_was_changed(run, monkeypatch, level, calls):
    scored = []

    class Stopping(Constant):
        def score(self, rows, backend):
            scored.append(1)
            if len(scored) == 3:
                raise KeyboardInterrupt
            return super().score(rows, backend)

    with pytest.raises(KeyboardInterrupt):
        run(Stopping, seeds=[0, 1, 2])
    monkeypatch.setattr(Constant, "level", level)
    run(Stopping, seeds=[0, 1, 2])
    assert len(scored) == calls


def test_a_subclass_does_not_get_its_parents_head(run, monkeypatch):
    class RAPCal(METHODS["rapcal"][0]):
        def _stage(self, config, settings, rows, backend):
            flipped = ({**row, "correct": not row["correct"]} if "correct" in row else row for row in rows)
            return super()._stage(config, settings, rows.with_rows(flipped), backend)

    monkeypatch.setitem(METHODS, "rapcal_source", METHODS["rapcal"])
    monkeypatch.setitem(METHODS, "rapcal", (RAPCal, {}))
    parent, child = run("rapcal_source", "rapcal")
    assert parent != child == run("rapcal", out="alone")[0]


def test_a_backend_does_not_keep_a_source_head_past_a_change_of_a_default(monkeypatch):
    model, rows = tiny_model(), labelled_rows(40)
    backend = CachingBackend(lambda: model, model.backbone.config)
    first = RAPCal().fit(rows, backend).model_
    assert RAPCal().fit(rows, backend).model_ is first
    monkeypatch.setattr("rapcal_hf.training.em.EMCalibrationConfig.n_bins", 3)
    assert RAPCal().fit(rows, backend).model_ is not first


def test_a_grader_that_changed_under_its_name_gives_new_labels_to_fit_on(run, tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "grade", lambda prediction, answers: prediction in answers)
    before = run("platt", grader=f"{__name__}:grade")
    monkeypatch.setitem(globals(), "grade", lambda prediction, answers: prediction not in answers)
    with no_passes():
        after = run("platt", grader=f"{__name__}:grade")
    # Both the labels and the fit are turned round, so the score stays. Old confidences would lose it.
    assert after == pytest.approx(before, abs=1e-3)
    assert after == run("platt", grader=f"{__name__}:grade", out="new")


def test_a_model_is_known_by_its_content(run, tmp_path):
    before = run("likelihood")
    os.utime(tmp_path / "model" / "config.json")
    with no_passes():
        assert run("likelihood") == before
    change_weights(tmp_path / "model")
    assert before != run("likelihood") == run("likelihood", out="new")


def test_a_file_that_a_setting_names_counts(tiny_encoder, tmp_path):
    method = METHODS["apricot"][0](encoder=str(shutil.copytree(tiny_encoder, tmp_path / "encoder")))
    before = runner._named_models(method)
    change_weights(tmp_path / "encoder")
    assert runner._named_models(method) != before


def test_a_users_own_pass_is_kept_until_it_is_edited(tmp_path):
    backend, rows = CachingBackend(None, tiny_model().backbone.config, tmp_path), Table([{"question": "Why?"}])
    drawn = backend.per_row(rows, lambda _: [os.urandom(8).hex()], "mine")
    assert backend.per_row(rows, lambda _: [os.urandom(8).hex()], "mine") == drawn
    assert backend.per_row(rows, lambda _: ["edited"], "mine") == ["edited"]


RELEASED_PROMPT = {
    **{"instruction": "Go.", "examples": [], "template": "{question}", "use_chat_template": None},
    **{"max_new_tokens": 16, "stop_at_newline": True, "max_thinking_tokens": 1024},
}


@pytest.mark.skipif(torch.accelerator.is_available(), reason="The key names the type that a CPU gets.")
def test_passes_keep_their_released_key_when_the_prompt_gains_a_field(backbone_folder, tmp_path):
    @dataclass(frozen=True)
    class Later(PromptConfig):
        language: str = "en"

    files = sorted(Path(backbone_folder).iterdir())
    listing = [[file.name, file.stat().st_size, file.stat().st_mtime_ns] for file in files]
    same, other = (
        cached_backend(backbone_folder, Later(**RELEASED_PROMPT, language=language), tmp_path, {})
        for language in ("en", "de")
    )
    released = digest_of([[2, backbone_folder, {"dtype": "float32"}, listing, RELEASED_PROMPT], same.layers])
    assert released == same.digest() != other.digest()
