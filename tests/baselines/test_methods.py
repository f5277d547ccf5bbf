import os

import numpy as np
import pytest
import torch

from rapcal_hf.backends.backend import Backend, Decoding
from rapcal_hf.baselines import (
    ActCab,
    Apricot,
    Likelihood,
    Method,
    Platt,
    PTrue,
    RAPCal,
    SelfConsistency,
    Verbalised,
    caching,
)
from rapcal_hf.baselines.caching import TASK, CachingBackend
from rapcal_hf.baselines.verbalised import parse_percentage
from rapcal_hf.benchmark.methods import RandomRank
from rapcal_hf.data import Table, read_table
from rapcal_hf.errors import InputError
from rapcal_hf.workflows import adapt, fit
from tests.support.tiny import labelled_rows, tiny_model

SOURCE, TARGET = labelled_rows(40), labelled_rows(8, seed=2)


@pytest.fixture(scope="module")
def model():
    return tiny_model()


@pytest.mark.parametrize(
    "make",
    [
        lambda _: Platt(ace=True),
        lambda _: PTrue(shots=(2,)),
        lambda _: ActCab((1e-2,), epochs=2, fold_epochs=1),
        lambda encoder: Apricot(encoder, encoder, epochs=1),
        lambda _: RAPCal(),
        lambda _: RAPCal("paper", lora=True, fit_settings={"num_train_epochs": 1}),
    ],
)
def test_a_method_learns_from_its_sources_labels(model, tiny_encoder, make):
    flipped = [{**row, "correct": not row["correct"]} for row in SOURCE]
    first, second = (
        make(tiny_encoder).fit(rows, model).adapt(TARGET, model).score(TARGET, model) for rows in (SOURCE, flipped)
    )
    assert len(first) == len(TARGET)
    assert np.abs(first - second).max() > 1e-5


def test_a_method_that_looks_for_target_labels_finds_none(model):
    class Prying(Method):
        def _fit(self, rows, backend):
            self.seen_ = [{"correct", "answers"} & set(rows.columns)]

        def _adapt(self, rows, backend):
            self.seen_.append({"correct", "answers"} & set(rows.columns))

        def _score(self, rows, backend):
            self._adapt(rows, backend)
            return [0.5] * len(rows)

    rows = [{**row, "answers": ["fi"]} for row in TARGET]
    method = Prying().fit(rows, model).adapt(rows, model)
    method.score(rows, model)
    assert method.seen_ == [{"correct", "answers"}, set(), set()]


def test_the_two_likelihoods(model):
    joint, normalised = (Likelihood(flag).fit(SOURCE, model).score(TARGET, model) for flag in (False, True))
    assert joint == pytest.approx(model.score(TARGET), rel=1e-4)
    assert normalised ** np.array([len(row["prediction"].split()) for row in TARGET]) == pytest.approx(joint)


def test_platt_with_ace_extrapolates_only_if_asked(model):
    rows = labelled_rows(120)
    surer = [rows[index] for index in np.argsort(model.score(rows))[-10:]]
    plain, capped, papers = (
        Platt(**settings).fit(rows, model).adapt(surer, model).score(surer, model)
        for settings in ({}, {"ace": True}, {"ace": True, "extrapolate": True})
    )
    assert capped == pytest.approx(plain)
    assert papers != pytest.approx(plain)


def test_rapcal_is_what_the_commands_train(model):
    source = fit(SOURCE, model=tiny_model())
    expected = adapt(TARGET, model=tiny_model(), source=source).score(TARGET)
    assert RAPCal(seed=42).fit(SOURCE, model).adapt(TARGET, model).score(TARGET, model) == pytest.approx(
        expected, abs=1e-3
    )


def test_p_true_is_the_share_of_true_among_both_words(model):
    method = PTrue(shots=(0,)).fit(SOURCE, model)
    asked = f"{TARGET[0]['question']}\nProposed answer: {TARGET[0]['prediction']}"
    text = tiny_model(**vars(method.prompt_)).render_prompt(asked)
    probs = model.backbone(torch.tensor([model.tokenizer.encode(text, add_special_tokens=False)])).logits[0, -1].exp()
    true, false = (probs[model.tokenizer.convert_tokens_to_ids(ids)].sum() for ids in (["t", "T"], ["fa", "Ġfa", "F"]))
    assert method.score(TARGET, model)[0] == pytest.approx((true / (true + false)).item(), abs=1e-4)


@pytest.mark.parametrize(("penalty", "failures"), [(0, 0), (12, 8), (35, 8), (np.inf, 8)])
def test_p_true_fails_where_the_model_says_neither_word(penalty, failures, caplog):
    model = tiny_model()
    verdicts = model.tokenizer.convert_tokens_to_ids(["t", "T", "fa", "Ġfa", "F"])
    output = model.backbone.get_output_embeddings()
    output.bias = torch.nn.Parameter(torch.zeros(output.out_features).index_fill(0, torch.tensor(verdicts), -penalty))
    method = PTrue(shots=(0,)).fit(SOURCE, model)
    assert (method.score(TARGET, model) == method.source_accuracy_).sum() == method.failures_ == failures
    assert ("no usable reply for 8 of 8" in caplog.text) == bool(failures)


def test_samples_that_are_all_empty_are_no_evidence():
    model = tiny_model()
    output, ends = model.backbone.get_output_embeddings(), torch.tensor(model.tokenizer.eos_token_id)
    output.bias = torch.nn.Parameter(torch.zeros(output.out_features).index_fill(0, ends, 50))
    method = SelfConsistency(2).fit(SOURCE, model)
    assert method.score([{"question": "ba?", "prediction": ""}], model) == [method.source_accuracy_]
    assert method.failures_ == 1


def test_failed_parses_are_counted_and_keep_their_rows(model):
    method = Verbalised(shots=(0,)).fit(SOURCE, model)
    assert method.score(TARGET, model).tolist() == [np.mean([row["correct"] for row in SOURCE])] * 8
    assert method.failures_ == 8


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        *[("85%", 0.85), ("about 7.5 %", 0.075), ("85.", 0.85), ("**90**", 0.9), ("1", 0.01), ("0.5%", 0.005)],
        *[("0.85", 0.85), (".5", 0.5), ("1.0", 1), ("8 out of 10", 0.8), ("Answer 2: 70 percent", 0.7)],
        *[(reply, None) for reply in ("120%", "sure", "", "-5%", "1,000%", "1e-3", "8 legs", "Apollo 11", "11/10")],
    ],
)
def test_percentages(reply, value):
    assert parse_percentage(reply) == value


def test_the_cache_serves_a_row_in_any_company_and_outlives_a_damaged_part(model, tmp_path):
    def cached(load):
        return CachingBackend(load, model.backbone.config, tmp_path, "tiny")

    rows, first = read_table(TARGET), cached(lambda: model)
    assert isinstance(first, Backend)
    expected = first.read(rows[:5]) + first.read(rows)[5:]
    for found, trace in zip(cached(None).read(rows[::-1]), expected[::-1], strict=True):
        assert (found.text, found.spans, found.token_probs) == (trace.text, trace.spans, trace.token_probs)
        assert np.array_equal(found.states, trace.states)
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:50])
    found = [trace.likelihood for trace in cached(lambda: model).read(rows)]
    assert found == pytest.approx(model.score(TARGET), rel=1e-4)


def test_a_cached_reply_is_read_without_the_model(model, tmp_path):
    asked = read_table([{"question": row["question"]} for row in TARGET])
    first, second = (CachingBackend(load, model.backbone.config, tmp_path) for load in (lambda: model, None))
    list(first.write(asked, TASK, Decoding()))
    answered = [{**asked[index], "prediction": trace.text} for index, trace in second.write(asked, TASK, Decoding())]
    found = [trace.likelihood for trace in second.read(read_table(answered))]
    assert found == pytest.approx(model.score(answered), rel=1e-4)


def test_a_lora_source_is_trained_once_and_leaves_the_given_model_alone(model, monkeypatch):
    before, backend = model.score(TARGET), CachingBackend(lambda: model, model.backbone.config)
    methods = [RAPCal("paper", lora=True, fit_settings={"num_train_epochs": 1, "learning_rate": 0.1}) for _ in "ab"]
    first = methods[0].fit(SOURCE, backend).score(TARGET, backend)
    methods[0].adapt(TARGET, backend)
    monkeypatch.delattr("rapcal_hf.baselines.rapcal.HELD_OUT_SHARE")
    assert methods[1].fit(SOURCE, backend).score(TARGET, backend) == pytest.approx(first, abs=1e-5)
    assert model.score(TARGET) == pytest.approx(before, rel=1e-4)


def test_cold_samples_agree_with_the_greedy_answer_and_hot_ones_do_not(model):
    greedy = model.answer(TARGET)
    rows = [
        {**row, "prediction": a.text} for row, a in zip(TARGET, greedy, strict=True) if a.text.isascii() and a.text
    ]
    cold, hot = (SelfConsistency(8, heat).fit(SOURCE, model).score(rows, model) for heat in (1e-4, 50))
    assert cold.min() == 1
    assert hot.mean() < 0.1  # A random token can be the greedy one by chance.


@pytest.mark.parametrize(("setting", "value"), [("temperature", 0), ("samples", 0)])
def test_sampling_refuses_settings_that_draw_nothing(model, setting, value):
    with pytest.raises(InputError, match=setting):
        SelfConsistency(**{setting: value}).fit(SOURCE, model)


def test_actcab_learns_its_source(model):
    rows = labelled_rows(120)
    confidence = ActCab((1e-2,), epochs=30, fold_epochs=10).fit(rows, model).score(rows, model)
    assert np.corrcoef(confidence, [row["correct"] for row in rows])[0, 1] > 0.15


def test_scoring_before_fitting_is_refused(model):
    with pytest.raises(InputError, match="Call `fit`"):
        Likelihood().score(TARGET, model)


@pytest.mark.parametrize("kind", [PTrue, Verbalised])
def test_released_verdicts_serve_only_the_released_method(kind, model, tmp_path, monkeypatch):
    rows, backend = read_table(TARGET), CachingBackend(lambda: model, model.backbone.config, tmp_path)
    method = kind(shots=(0,)).fit(SOURCE, backend)
    for row in rows:
        backend._store(kind.__name__, method.prompt_.key()).put(caching._key(row), 0.125)
    assert method.score(rows, backend).tolist() == [0.125] * 8
    monkeypatch.setattr(kind, "_replies", lambda self, backend, rows: [0.5] * len(rows))
    assert method.score(rows, backend).tolist() == [0.5] * 8


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_the_cache_is_as_private_as_its_rows(model, tmp_path):
    CachingBackend(lambda: model, model.backbone.config, tmp_path).read(Table(TARGET, umask=0o077))
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600]


def test_a_fitted_method_is_a_scorer_that_adapt_can_learn_from(model):
    method = Platt().fit(SOURCE, model)
    head = adapt(TARGET, model=tiny_model(), source=method, disable_tqdm=True).head
    expected = method.score(TARGET, model).mean()
    assert head.config.training["adaptation"]["source_mean_confidence"] == pytest.approx(expected)


def test_a_method_that_returns_no_probability_is_rejected_with_the_row(model):
    class Percent(Method):
        def _score(self, rows, backend):
            return [0.5, 50] * 4

    with pytest.raises(InputError, match=r"row 2: Percent returned 50, which is not a probability"):
        Percent().fit(SOURCE, model).score(TARGET, model)


def test_an_ablation_learns_its_own_targets_under_the_default_preset_too(model):
    full, ablated = (kind().fit(SOURCE, model).adapt(TARGET, model).model_ for kind in (RAPCal, RandomRank))
    assert "copied_from" in full.config.training
    assert not ablated.weight.equal(full.weight)
