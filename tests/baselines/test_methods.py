import numpy as np
import pytest
import torch

from rapcal_hf.baselines import ActCab, Apricot, Likelihood, Platt, PTrue, RAPCal, SelfConsistency, Verbalised
from rapcal_hf.baselines.apricot import cluster_targets
from rapcal_hf.baselines.reader import Reader
from rapcal_hf.baselines.verbalised import parse_percentage
from rapcal_hf.data import read_table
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
        lambda _: PTrue(shots=(0, 2)),
        lambda _: SelfConsistency(samples=2),
        lambda _: ActCab((1e-2,), epochs=2, fold_epochs=1),
        lambda encoder: Apricot(encoder, encoder, epochs=1),
        lambda _: RAPCal(),
        lambda _: RAPCal("paper", lora=True, fit_settings={"num_train_epochs": 1}),
    ],
)
def test_target_labels_change_nothing(model, tiny_encoder, make):
    flipped = [{**row, "correct": not row["correct"], "answers": [row["prediction"]]} for row in TARGET]
    first, second = (
        make(tiny_encoder).fit(SOURCE, model).adapt(rows, model).score(rows, model) for rows in (TARGET, flipped)
    )
    assert first.tolist() == second.tolist()
    assert len(first) == len(TARGET)
    assert 0 <= first.min() <= first.max() <= 1


def test_the_two_likelihoods(model):
    joint, normalised = (Likelihood(flag).fit(SOURCE, model).score(TARGET, model) for flag in (False, True))
    assert joint == pytest.approx([answer.likelihood for answer in model.assess(read_table(TARGET)).answers], rel=1e-4)
    assert normalised ** np.array([len(row["prediction"].split()) for row in TARGET]) == pytest.approx(joint)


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


def test_failed_parses_are_counted_and_keep_their_rows(model):
    method = Verbalised(shots=(0,)).fit(SOURCE, model)
    assert method.score(TARGET, model).tolist() == [np.mean([row["correct"] for row in SOURCE])] * 8
    assert method.failures_ == 8


@pytest.mark.parametrize(("reply", "value"), [("85%", 0.85), ("about 7.5 %", 0.075), ("120%", None), ("sure", None)])
def test_percentages(reply, value):
    assert parse_percentage(reply) == value


def test_a_lora_source_is_trained_once_and_leaves_the_given_model_alone(model, monkeypatch):
    before, reader = model.answer(TARGET), Reader(lambda: model)
    methods = [RAPCal("paper", lora=True, fit_settings={"num_train_epochs": 1, "learning_rate": 0.1}) for _ in "ab"]
    first = methods[0].fit(SOURCE, reader).score(TARGET, reader)
    methods[0].adapt(TARGET, reader)
    monkeypatch.delattr("rapcal_hf.baselines.rapcal.train_source")
    assert methods[1].fit(SOURCE, reader).score(TARGET, reader).tolist() == first.tolist()
    assert model.answer(TARGET) == before


def test_cold_samples_agree_with_the_greedy_answer_and_hot_ones_do_not(model):
    greedy = model.answer(TARGET)
    rows = [
        {**row, "prediction": a.text} for row, a in zip(TARGET, greedy, strict=True) if a.text.isascii() and a.text
    ]
    cold, hot = (SelfConsistency(2, heat).fit(SOURCE, model).score(rows, model) for heat in (1e-4, 50))
    assert (cold.min(), hot.max()) == (1, 0)


@pytest.mark.parametrize(("setting", "value"), [("temperature", 0), ("samples", 0)])
def test_sampling_refuses_settings_that_draw_nothing(model, setting, value):
    with pytest.raises(InputError, match=setting):
        SelfConsistency(**{setting: value}).fit(SOURCE, model)


def test_a_cluster_shares_its_accuracy():
    points = np.array([[0.0], [0.1], [0.2], [0.3], [9.0], [9.1], [9.2], [9.3]])
    assert cluster_targets(points, np.array([1, 1, 1, 0, 0, 0, 0, 1])).tolist() == [0.75] * 4 + [0.25] * 4


def test_actcab_learns_its_source(model):
    rows = labelled_rows(120)
    confidence = ActCab((1e-2,), epochs=30, fold_epochs=10).fit(rows, model).score(rows, model)
    assert np.corrcoef(confidence, [row["correct"] for row in rows])[0, 1] > 0.15


def test_scoring_before_fitting_is_refused(model):
    with pytest.raises(InputError, match="Call `fit`"):
        Likelihood().score(TARGET, model)
