import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy.stats import norm

from rapcal_hf.benchmark import run_benchmark
from rapcal_hf.calibration import TemperatureScaling
from rapcal_hf.data import write_table
from rapcal_hf.errors import InputError
from rapcal_hf.evaluation import paired_bootstrap
from studies import ace_classifier
from studies._ace_report import paired_change
from studies._ace_trials import AceSettings, ScoredSet, run_trials

RECIPES = Path(__file__).parents[2] / "recipes" / "benchmarks"
SMALL = {"seeds": [0], "fixed_weights": [0, 1], "shares": [0.05], "n_resamples": 50}


def recipe(name, **changes):
    return yaml.safe_load((RECIPES / f"{name}.yaml").read_text()) | changes


def run(config, folder):
    markdown = run_benchmark(config, data_dir=folder, out=folder / "out", cache_dir=folder / "cache")
    assert (folder / "out" / "tables.md").read_text() == markdown + "\n"
    return markdown, json.loads((folder / "out" / "results.json").read_text())


def scored(confidence, accuracy, questions):
    correct = np.random.default_rng(0).random(len(questions)) < accuracy
    return ScoredSet(np.broadcast_to(confidence, len(questions)), correct, questions)


def test_rank_flips_match_the_normal_tail_and_ignore_the_push(tmp_path):
    markdown, records = run(recipe("rank_flips", separations=[1, 6], n_pairs=50_000), tmp_path)
    gaussian = records[0]
    assert gaussian["flip_rate"] == pytest.approx(norm.sf(1 / np.sqrt(2)), abs=0.006)
    assert gaussian["bound"] == pytest.approx(np.exp(-1 / 4))
    over = [(r["noise"], r["separation"]) for r in records if r["flip_rate"] > r["bound"]]
    assert over == [("heavy-tailed", 6)]
    assert markdown.count("(over)") == 1
    assert all(r["flip_rate"] == r["flip_rate_after_push"] for r in records)


def test_ace_repairs_a_shift_that_is_built_to_suit_it(tmp_path):
    # Half the confidence gives alpha = 1/2, so ACE says (0.8 + 1/11) / 2: the target's accuracy.
    for name, confidence, accuracy in [("easy", 0.8, 0.8), ("hard", 0.4, 0.445)]:
        rows = [
            {"question": f"{name} {i}", "confidence": confidence, "correct": i < 400 * accuracy} for i in range(400)
        ]
        write_table(rows, tmp_path / f"{name}.jsonl")
    sets = {"easy": "easy.jsonl", "hard": "hard.jsonl"}
    config = recipe("ace_llm_outputs", sets=sets, sources=["easy"], calibrators={"isotonic": None}, **SMALL)
    markdown, records = run(config, tmp_path)
    ece = {r.get("weight", r["method"]): r["ece"] for r in records if r.get("target") == "hard"}
    assert ece["uncalibrated"] == pytest.approx(0.045)
    assert ece["plain"] == ece[1] == pytest.approx(0.355, abs=0.04)
    assert ece["ace"] == ece["extrapolated"] < 0.04
    assert f"{100 * ece['ace']:.1f} ({100 * (ece['ace'] - ece['plain']):+.1f};" in markdown
    assert "(1 rejected)" in markdown
    assert sorted(path.name for path in (tmp_path / "out").glob("*.png")) == [
        "fixed_weights.png",
        "set_sizes.png",
    ]


def test_the_study_caps_ace_and_shows_the_papers_form_beside_it():
    sets = {name: scored(level, 0.6, [f"{name}{i}" for i in range(400)]) for name, level in (("a", 0.4), ("b", 0.8))}
    settings = AceSettings(sets=sets, sources=["a"], calibrators={"isotonic": {}}, **SMALL)
    records = [trial.record for trial in run_trials(sets, settings) if trial.draws]
    brier = {record["method"]: record["brier"] for record in records if record["target"] == "b"}
    assert brier["ace"] == brier["plain"] < brier["extrapolated"] - 0.1


def test_calibration_questions_are_never_tested_and_target_labels_never_fitted():
    questions, others = [f"q{i}" for i in range(200)], [f"other {i}" for i in range(200)]
    sets = {
        "source": scored(0.7, 0.6, questions),
        "same questions": scored(0.5, 0.3, questions),
        "all right": scored(0.5, 1, others),
        "all wrong": scored(0.5, 0, others),
    }
    settings = AceSettings(sets=sets, sources=["source"], calibrators={"platt": {}}, **SMALL)
    records = [t.record for t in run_trials(sets, settings) if t.record["method"] == "ace"]
    whole = {r["target"]: r for r in records if r["share"] == 1}
    assert [r["n"] for r in whole.values()] == [100, 100, 200, 200]
    # Both got the same confidence c, so their errors are 1 - c and c.
    assert whole["all right"]["ece"] + whole["all wrong"]["ece"] == pytest.approx(1)


def test_the_interval_agrees_with_the_row_by_row_bootstrap():
    confidence = np.random.default_rng(1).uniform(0.5, 1, 600)
    sets = {name: scored(confidence, 0.6, [f"{name}{i}" for i in range(600)]) for name in "ab"}
    fixed = {"temperature": {"bounds": [3, 3]}}
    settings = AceSettings(sets=sets, sources=["a"], calibrators=fixed, seeds=[0], shares=[0.5])
    on_b = {t.record["method"]: t for t in run_trials(sets, settings) if t.draws and t.record["target"] == "b"}
    softened = TemperatureScaling(bounds=(3, 3)).fit([0.2, 0.8], [0, 1]).predict(confidence)
    expected = paired_bootstrap(softened, confidence, sets["b"].correct, 25)
    for figure in ("ece", "brier"):
        found = np.array(paired_change([on_b["plain"]], [on_b["uncalibrated"]], figure)) / 100
        assert found[0] == pytest.approx(expected[figure]["difference"])
        assert found[1:] == pytest.approx(expected[figure]["interval"], rel=0.1)


def test_typos_only_swap_letters_and_grow_with_the_rate():
    text = " ".join(["abcd efgh, ok 123"] * 100)
    assert ace_classifier.add_typos(text, 0) == text
    changed = ace_classifier.add_typos(text, 0.3)
    assert [sorted(word) for word in changed.split()] == [sorted(word) for word in text.split()]
    assert 45 < sum(map(str.__ne__, changed.split(), text.split())) < 75


def test_the_classifier_study_scores_each_text_once(tmp_path, monkeypatch):
    import torch
    from transformers import DistilBertConfig, DistilBertForSequenceClassification, DistilBertTokenizer

    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "food"]
    tokenizer = DistilBertTokenizer(vocab={word: i for i, word in enumerate(words)})
    shape = {"dim": 8, "hidden_dim": 8, "n_layers": 1, "n_heads": 1, "initializer_range": 0.5}
    model = DistilBertForSequenceClassification(DistilBertConfig(vocab_size=len(words), **shape)).eval()
    for part in (tokenizer, model):
        part.save_pretrained(tmp_path / "model")
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(words[5:], rng.integers(3, 12))) for _ in range(120)]
    write_table([{"text": text, "label": i % 2} for i, text in enumerate(texts)], tmp_path / "reviews.csv")
    sets = {"sst2": "reviews.csv", "typos": {"file": "reviews.csv", "typos": 0.5}}
    config = recipe("ace_sentiment", model=str(tmp_path / "model"), sets=sets, calibrators={"vector": {}}, **SMALL)

    markdown, _ = run(config, tmp_path)
    assert "| method | in distribution | typos |" in markdown
    monkeypatch.delattr(ace_classifier, "_classify")
    cached = ace_classifier.cached_logits(texts, config["model"], None, tmp_path / "cache")
    one_by_one = [model(**tokenizer(text, return_tensors="pt")).logits[0].tolist() for text in texts[:10]]
    assert cached[:10] == pytest.approx(np.array(one_by_one), abs=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 0}, "unknown key 'seed'"),
        ({"seeds": 3}, "`seeds` to be a list"),
        ({"seeds": []}, "`seeds` cannot be"),
        ({"n_bins": True}, "`n_bins` cannot be True"),
        ({"shares": [0.5, 1]}, "`shares.1` cannot be 1"),
        ({"sources": ["missing"]}, "'missing' is not among"),
        ({"calibrators": {"beta": {}}}, "found 'beta'"),
        ({"calibrators": {"platt": {"l2": 1}}}, "do not suit the platt"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        AceSettings.read(recipe("ace_llm_outputs", **changes))
