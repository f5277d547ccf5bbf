import pytest

from rapcal_hf import CalibratedCausalLM, workflows
from rapcal_hf.backends.endpoints import RequestError
from rapcal_hf.cli import main
from rapcal_hf.data import read_table, write_table
from rapcal_hf.errors import InputError
from rapcal_hf.evaluation.traffic import Traffic
from rapcal_hf.scoring.served import ServedScorer
from tests.support.mock_openai import mock_server
from tests.support.serving import deaf_url, served
from tests.support.tiny import SHORT_PROMPT, labelled_rows, questions, save_backbone

HEALTH = {"reads": "backbone", "max_rows": 4}


@pytest.fixture(autouse=True)
def _no_key_from_outside(monkeypatch):
    monkeypatch.delenv("RAPCAL_API_KEY", raising=False)


def scripted(score, **health):
    """A stand-in for `rapcal serve`, whose reply to rows is `score(rows)`."""
    return mock_server(lambda body: HEALTH | health if body is None else score(body["rows"]) if body["rows"] else body)


def test_a_served_source_gives_the_head_that_it_gives_on_disk(head_folder, tmp_path, monkeypatch, capsys):
    target = save_backbone(tmp_path / "target", "gpt2", seed=3)
    seen = [row["question"] for row in labelled_rows(5)]
    write_table([{"question": text} for text in questions(35, seed=4) + seen], tmp_path / "in.jsonl")
    flags = ["adapt", "--model", target, "--data", str(tmp_path / "in.jsonl"), "--examples", "none"]
    flags += ["--max-new-tokens", str(SHORT_PROMPT["max_new_tokens"])]
    assert main([*flags, "--source", head_folder, "--out", str(tmp_path / "disk")]) == 0
    monkeypatch.setenv("TEST_KEY", "key-of-this-test")
    # Both limits are below what the client would like to send.
    with served(head_folder, api_key_env="TEST_KEY", max_rows=16, max_body_bytes=1000) as server:
        flags += ["--source", server.url, "--out", str(tmp_path / "url")]
        assert main(flags) == 2
        assert "needs an API key (HTTP 401). Put the key in RAPCAL_API_KEY" in capsys.readouterr().err
        assert not (tmp_path / "url").exists()
        assert main([*flags, "--api-key-env", "TEST_KEY"]) == 0
    assert "the source gave only confidences" in capsys.readouterr().out
    disk, url = (CalibratedCausalLM.from_pretrained(tmp_path / name) for name in ("disk", "url"))
    assert url.head.weight.tolist() == pytest.approx(disk.head.weight.tolist(), abs=2e-3)
    fresh = labelled_rows(20, seed=9)
    assert url.score(fresh) == pytest.approx(disk.score(fresh), abs=1e-3)
    assert url.head.record.seen == set() != disk.head.record.seen  # A server does not tell what it learned from.


def test_labels_and_own_columns_stay_here_and_a_full_queue_is_waited_for():
    busy = [(429, {"detail": "full"})]
    rows = [{**row, "answers": ["gold"], "secret": "s"} for row in labelled_rows(6)]

    def score(sent):
        return busy.pop() if busy else {"rows": [{**row, "confidence": int(row["id"][1:]) / 10} for row in sent]}

    with scripted(score) as server:
        scored = ServedScorer(server.url).score_rows(read_table(rows))
        assert [(row["confidence"], row["flags"]) for row in scored] == [(n / 10, []) for n in range(6)]
    columns = {column for request in server.requests[1:] for row in request["body"]["rows"] for column in row}
    assert columns == {"position", "id", "question", "prediction"}


@pytest.mark.parametrize(("task", "own"), [("choice", {"choices"}), ("short", set()), ("not installed", set())])
def test_the_task_as_installed_here_says_which_further_columns_are_sent(task, own):
    row = {"question": "a?", "prediction": "b", "choices": ["b", "c"], "secret": "s"}
    reply = {"rows": [{"position": 0, "confidence": 0.5, "scored_by": "f", "task": task}]}
    with scripted(lambda _: reply, task=task, input_columns=["secret"]) as server:
        (scored,) = ServedScorer(server.url).score_rows(read_table([row]))
    assert set(server.requests[-1]["body"]["rows"][0]) == {"position", "question", "prediction", *own}
    assert scored["task"] == task


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda rows: {"rows": rows[::-1]}, "one confidence per row"),
        (lambda rows: {"rows": rows[1:]}, "one confidence per row"),
        (lambda rows: {"rows": [{**row, "confidence": None} for row in rows]}, "one confidence per row"),
        (
            lambda rows: (422, {"detail": "too long"}) if rows[-1]["id"] == "r2" else {"rows": rows},
            "row 3: .*too long",
        ),
    ],
)
def test_a_wrong_reply_is_an_error(spoil, reason):
    with (
        scripted(lambda rows: spoil([{**row, "confidence": 0.5} for row in rows])) as server,
        pytest.raises(RequestError, match=reason),
    ):
        ServedScorer(server.url).score_rows(read_table(labelled_rows(3)))


def test_a_summary_is_checked_and_an_earlier_release_has_none():
    profile = Traffic(labelled_rows(30)).profile()
    good, replies = {"trust": 0.4, "traffic": [profile]}, []
    spoiled = [{}, {**profile, "n": "many"}, {**profile, "wording": {"question_wording": {"n": 30, "counts": "1 2"}}}]
    bad = ["text", {}, {**good, "trust": 7}, {**good, "trust": "0.4"}, *({**good, "traffic": [p]} for p in spoiled)]
    with mock_server(lambda body: body or (replies.pop() if replies else HEALTH)) as server:
        scorer = ServedScorer(server.url)
        replies += [(404, {"detail": "Not Found"}), {"summary": good}]
        assert (scorer.summary(), scorer.summary()) == (good, None)
        for summary in bad:
            replies.append({"summary": summary})
            with pytest.raises(RequestError, match="/summary sent no valid summary"):
                scorer.summary()


def test_a_source_that_cannot_serve_is_rejected_before_the_model_is_loaded(tmp_path):
    (tmp_path / "config.json").write_text("{}")  # A model that would fail to load.

    def adapt(url):
        workflows.adapt(labelled_rows(3), model=tmp_path, source=url)

    with deaf_url() as url, pytest.raises(RequestError, match="Is the server running"):
        adapt(url)
    with mock_server(lambda _: {"status": "ok"}) as server, pytest.raises(RequestError, match="does not reply as"):
        adapt(server.url)
    with (
        mock_server(lambda _: {**HEALTH, "reads": "token_probs"}) as server,
        pytest.raises(InputError, match="reads `token_probs`"),
    ):
        adapt(server.url)
