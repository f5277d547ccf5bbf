import math

import numpy as np
import pytest
import requests

from rapcal_hf import CalibratedCausalLM, CalibrationHead, workflows
from rapcal_hf.cli import main
from rapcal_hf.core.trace import Trace
from rapcal_hf.data import read_table, write_table
from rapcal_hf.errors import InputError
from rapcal_hf.readers.tokens import bounded_parts
from tests.support.mock_openai import chat_reply, failure, mock_server, question_of, token
from tests.support.serving import api_rows, served


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("without_backbone")
    write_table(api_rows(400, power=2), root / "source.csv")
    assert main(["fit", "--data", str(root / "source.csv"), "--out", str(root / "head")]) == 0
    return str(root / "head")


def error_of(head, rows, power):
    """The mean distance from each row's true chance of being right."""
    return np.abs(np.array(head.score(rows)) - [min(row["token_probs"]) ** power for row in rows]).mean()


def unlabelled(rows):
    return [{column: row[column] for column in ("question", "prediction", "token_probs")} for row in rows]


def test_the_head_loads_alone_and_has_learned_the_true_chances(folder):
    head = CalibrationHead.from_pretrained(folder)
    assert (head.config.reads, head.config.backbone) == ("token_probs", None)
    assert error_of(head, api_rows(200, seed=1), power=2) < 0.07


def test_the_statistics_are_as_documented(folder):
    head = CalibrationHead.from_pretrained(folder)
    found, empty = head.features_of_rows([{"token_probs": [0.8, 0.2]}, {"token_probs": []}]).tolist()
    logits = {"mean_logit": 0.4, "joint_logit": 0.16, "lowest_logit": 0.2, "first_logit": 0.8}
    expected = {name: math.log(p / (1 - p)) for name, p in logits.items()}
    expected |= {"log_length": math.log(3), "joint_probability": 0.16, "lowest_probability": 0.2}
    assert dict(zip(head.config.statistics, found, strict=True)) == pytest.approx(expected, abs=1e-5)
    assert empty[-2:] == pytest.approx([0, 0], abs=1e-9)
    assert head.score([{"token_probs": []}])[0] < 0.01


def test_one_long_answer_is_padded_apart_from_the_rest():
    parts = bounded_parts([Trace.from_probabilities("", [], [1] * n) for n in (0, 1, 50, 1, 1, 1, 1)], most_tokens=6)
    assert [(part.start, part.stop) for part in parts] == [(0, 2), (2, 3), (3, 6), (6, 7)]


def test_score_keeps_columns_and_marks_training_rows(folder):
    rows = api_rows(20) + api_rows(2, seed=1)
    scored = workflows.score(rows, model=folder)
    assert [row["confidence"] for row in scored] == pytest.approx(CalibrationHead.from_pretrained(folder).score(rows))
    assert all(given.items() <= row.items() for given, row in zip(rows, scored, strict=True))
    assert ["seen_in_training"] in [row["flags"] for row in scored[:20]]
    assert [row["flags"] for row in scored[20:]] == [[], []]
    with pytest.raises(InputError, match="no `token_probs` column"):
        workflows.score([{"question": "q", "prediction": "a"}], model=folder)


def test_a_few_labels_correct_the_head_on_an_easier_domain(folder, tmp_path):
    workflows.recalibrate(api_rows(64, seed=2, power=0.5), model=folder, out=tmp_path)
    fresh = api_rows(200, seed=3)
    before, after = (error_of(CalibrationHead.from_pretrained(name), fresh, 0.5) for name in (folder, tmp_path))
    assert after < before / 2


def test_adapt_takes_it_as_a_source_on_disk_or_served(folder, monkeypatch):
    monkeypatch.delenv("RAPCAL_API_KEY", raising=False)
    rows, source = unlabelled(api_rows(100, seed=4)), CalibrationHead.from_pretrained(folder)
    adapted = workflows.adapt(rows, source=folder).score(rows)
    assert np.argsort(adapted).tolist() == np.argsort(source.score(rows)).tolist()
    # The rows are worded differently, so its level stops a little short of the source's.
    assert 0 < np.mean(adapted) - np.mean(source.score(rows)) < 0.06
    with served(folder) as server:
        assert workflows.adapt(rows, source=server.url).score(rows) == pytest.approx(adapted, abs=5e-3)
        refusal = requests.post(f"{server.url}/answer", json={"rows": [{"question": "q"}]}, timeout=60)
    assert (refusal.status_code, "no backbone" in refusal.json()["detail"]) == (422, True)


def test_a_raw_confidence_is_calibrated_too():
    rows = [{"raw_confidence": min(row["token_probs"]), "correct": row["correct"]} for row in api_rows(400, power=2)]
    head = workflows.fit(rows)
    assert head.score([{"raw_confidence": 0.3}, {"raw_confidence": 0.6}]) == pytest.approx([0.09, 0.36], abs=0.1)
    with pytest.raises(InputError, match="neither `token_probs` nor `raw_confidence`"):
        workflows.fit([{"question": "q", "prediction": "a", "correct": label} for label in (True, False)])


def test_either_kind_of_head_scores_a_servers_answers(folder, head_folder, tmp_path):
    def respond(body):
        return failure(400) if question_of(body) == "bad" else chat_reply("ba", [token("ba", 0.9)])

    rows, settings = [{"question": "bad"}, {"question": "de?"}], {"api_model": "m", "skip_failed": True}
    with mock_server(respond) as server:
        out = tmp_path / "out.jsonl"
        workflows.answer(rows, model=folder, base_url=server.url, min_confidence=0.1, out=out, **settings)
        _, read = workflows.answer(rows, model=head_folder, base_url=server.url, **settings)
    failed, answered = read_table(out)
    assert (failed.get("confidence"), answered["abstain"]) == (None, False)
    assert [answered["confidence"]] == pytest.approx(CalibrationHead.from_pretrained(folder).score([answered]))
    assert read["confidence"] == pytest.approx(CalibratedCausalLM.from_pretrained(head_folder).score("de?", "ba"))
    assert read["likelihood"] == pytest.approx(0.9)
    assert server.requests[-1]["body"]["messages"][0] == {"role": "system", "content": "Be brief."}
