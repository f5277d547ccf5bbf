import subprocess
import sys
import threading
from collections import Counter

import pytest

from rapcal_hf.backends.api import chat_messages, plain_prompt
from rapcal_hf.backends.endpoints import RequestError
from rapcal_hf.cli import main
from rapcal_hf.data import read_table, write_table
from rapcal_hf.errors import InputError
from rapcal_hf.tasks.prompt_config import PromptConfig
from rapcal_hf.workflows import answer
from tests.support.mock_openai import HANG_UP, chat_reply, failure, mock_server, question_of, token
from tests.support.serving import deaf_url

KEY = "key-of-this-test"


@pytest.fixture(autouse=True)
def _own_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def numbered(count):
    return [{"id": f"r{n}", "question": str(n), "answers": ["a0"], "note": n} for n in range(count)]


def echo(body):
    """Answers question n with `an`, at a probability that only that row has."""
    number = int(question_of(body))
    return chat_reply(f"a{number}", [token(f"a{number}", 1 / (number + 2))])


def ask(url, rows, **settings):
    return answer(rows, base_url=url, api_model="m", **settings)


def command(url, folder, rows, *flags):
    write_table(rows, folder / "in.jsonl")
    files = ["--data", str(folder / "in.jsonl"), "--out", str(folder / "out.csv")]
    return ["answer", "--base-url", url, "--api-model", "m", *files, *flags]


def assert_own_answers(rows, count):
    assert [(row["id"], row["prediction"]) for row in rows] == [(f"r{n}", f"a{n}") for n in range(count)]
    assert [row["token_probs"] for row in rows] == [pytest.approx([1 / (n + 2)]) for n in range(count)]


def test_requests_overlap_and_rows_keep_their_order():
    last_was_asked = threading.Event()

    def first_comes_last(body):
        if question_of(body) == "5":
            last_was_asked.set()
        return echo(body) if question_of(body) != "0" or last_was_asked.wait(30) else failure(400)

    with mock_server(first_comes_last) as server:
        rows = ask(server.url, numbered(6), api_options={"concurrency": 2})
    assert_own_answers(rows, 6)
    assert [(row["note"], row["correct"]) for row in rows] == [(n, n == 0) for n in range(6)]
    assert "confidence" not in rows[0]
    request = server.requests[0]
    assert (request["path"], request["key"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert {"model": "m", "temperature": 0, "max_tokens": 16, "logprobs": True}.items() <= request["body"].items()


def test_passing_faults_are_retried():
    faults = {"0": [failure(429), failure(503)], "1": [HANG_UP], "2": []}
    with mock_server(lambda body: left.pop() if (left := faults[question_of(body)]) else echo(body)) as server:
        assert_own_answers(ask(server.url, numbered(3)), 3)
    assert Counter(question_of(request["body"]) for request in server.requests) == {"0": 3, "1": 2, "2": 1}


def test_a_rerun_asks_only_for_the_rows_that_failed(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("rapcal_hf.workflows._api_run._CHUNK_ROWS", 3)
    faults = {"1": failure(400, f"too long for {KEY}"), "6": (200, b"{cut")}
    with mock_server(lambda body: faults.get(question_of(body)) or echo(body)) as server:
        argv = command(server.url, tmp_path, numbered(8))
        assert main(argv) == 2
        message = capsys.readouterr().err
        assert "2 of 8 rows got no answer" in message
        assert f"in.jsonl, row 2: {server.url} replied HTTP 400: too long for [key]" in message
        assert not (tmp_path / "out.csv").exists()
        assert KEY not in message + "".join(path.read_text() for path in tmp_path.rglob("*.json"))
        faults.clear()
        assert main(argv) == 0
    assert sorted(question_of(request["body"]) for request in server.requests[8:]) == ["1", "6"]
    assert_own_answers(read_table(tmp_path / "out.csv"), 8)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.jsonl", "out.csv"]


def test_a_refused_key_stops_the_run_and_keeps_its_answers(tmp_path, capsys):
    refused = {"2", "3"}
    with mock_server(
        lambda body: failure(401, f"bad {KEY}") if question_of(body) in refused else echo(body)
    ) as server:
        argv = command(server.url, tmp_path, numbered(4), "--concurrency", "1")
        assert main(argv) == 2
        assert "HTTP 401: bad [key]. Put the key in OPENAI_API_KEY" in capsys.readouterr().err
        refused.clear()
        assert main(argv) == 0
    assert [question_of(request["body"]) for request in server.requests].count("0") == 1
    assert_own_answers(read_table(tmp_path / "out.csv"), 4)


def test_a_skipped_row_is_flagged_and_shifts_no_other():
    with mock_server(lambda body: failure(500) if question_of(body) == "1" else echo(body)) as server:
        rows = ask(server.url, numbered(3), skip_failed=True)
    assert [row.get("prediction") for row in rows] == ["a0", None, "a2"]
    assert rows[1] == {**numbered(3)[1], "flags": ["failed"]}


@pytest.mark.parametrize(("count", "opening"), [(2, "2 of 2 rows"), (300, "Stopped after 20 failures")])
def test_a_server_without_log_probabilities_is_an_error_even_when_skipping(count, opening):
    with (
        mock_server(lambda _: chat_reply("a", [])) as server,
        pytest.raises(RequestError, match=f"{opening}.*no log-probabilities"),
    ):
        ask(server.url, numbered(count), skip_failed=True)


def test_a_server_that_is_down_or_silent_is_named():
    with deaf_url() as url, pytest.raises(RequestError, match=f"Cannot connect to {url}"):
        ask(url, numbered(3), api_options={"max_retries": 0})
    release = threading.Event()
    with mock_server(lambda _: release.wait(30)) as server:
        with pytest.raises(RequestError, match="did not reply in time"):
            ask(server.url, numbered(1), api_options={"max_retries": 0, "timeout": 0.05})
        release.set()


def test_a_thought_that_was_cut_off_gets_a_larger_budget():
    def think(body):
        if body["max_tokens"] == 16:
            return chat_reply(None, [token("Hm")], "length", reasoning_content="Hm")
        return chat_reply("a0", [token("Hm", 0.1), token("a0", 0.9)], reasoning_content="Hm")

    with mock_server(think) as server:
        (row,) = ask(server.url, numbered(1))
    assert (row["prediction"], row["token_probs"], row["flags"]) == ("a0", pytest.approx([0.9]), [])


def test_probabilities_that_are_all_one_are_warned_of(caplog):
    with mock_server(lambda _: chat_reply("a", [token("a", 1.0)])) as server:
        ask(server.url, numbered(3))
    assert "Every token has probability 1" in caplog.text


def test_given_predictions_are_kept_unless_overwritten():
    rows = [{"question": "0", "prediction": "old", "correct": True, "confidence": 0.9}]
    with mock_server(echo) as server:
        assert ask(server.url, rows) == rows
        assert server.requests == []
        (row,) = ask(server.url, rows, overwrite=True)
    assert (row["prediction"], row.get("correct"), row.get("confidence")) == ("a0", None, None)


def test_flags_shape_the_request(tmp_path):
    prompt = ["--no-chat-template", "--examples", "none", "--instruction", "Be brief."]
    extra = ["--extra-body", '{"max_tokens": null, "seed": 1}']
    with mock_server(lambda _: chat_reply("a")) as server:
        assert main(command(server.url, tmp_path, [{"question": "{context}?", "context": "C"}], *prompt, *extra)) == 0
    (request,) = server.requests
    text = "Be brief.\n\nContext: C\nQuestion: {context}?\nAnswer:"
    assert request["path"] == "/v1/completions"
    assert request["body"] == {"model": "m", "temperature": 0, "prompt": text, "logprobs": 1, "seed": 1}


def test_a_chat_has_the_examples_as_turns_and_a_logged_one_stays_as_it_is():
    prompt = PromptConfig(instruction="I", examples=[("q", "a")])
    turns = [(turn["role"], turn["content"]) for turn in chat_messages({"question": "x"}, prompt)]
    assert turns == [("system", "I"), ("user", "Question: q"), ("assistant", "a"), ("user", "Question: x")]
    logged = [{"role": "system", "content": "S"}, {"role": "user", "content": "x"}]
    assert chat_messages({"messages": logged}, prompt) == logged


@pytest.mark.parametrize("template", ["Question: {question}\nAnswer:", "{context} / {question}"])
def test_the_plain_prompt_is_the_one_that_a_backbone_reads(template):
    from rapcal_hf.backends.prompts import Prompter
    from tests.support.tiny import tiny_tokenizer

    prompt = PromptConfig(template=template, use_chat_template=False)
    for row in ({"question": "x", "context": ["a", "b"]}, {"messages": [{"role": "user", "content": "x"}]}):
        assert plain_prompt(row, prompt) == Prompter(tiny_tokenizer(), prompt).render(row)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"base_url": ""}, "Expected --base-url to be an address"),
        ({"base_url": "127.0.0.1/v1"}, "Expected --base-url to be an address"),
        ({"base_url": "http://me:secret@127.0.0.1/v1"}, "no password"),
        ({"api_model": None}, "go together"),
        ({"min_confidence": 0.5}, "needs a head"),
        ({"api_options": {"api_key_env": "secret-given-by-mistake"}}, "not set"),
    ],
)
def test_bad_settings_are_refused_before_a_client_exists(settings, reason, monkeypatch):
    monkeypatch.setattr("openai.OpenAI", lambda **_: pytest.fail("A client was made."))
    with deaf_url() as url, pytest.raises(InputError, match=reason) as refusal:
        answer(numbered(1), **{"base_url": url, "api_model": "m", **settings})
    assert "secret" not in str(refusal.value)


def test_without_a_head_torch_is_never_imported(tmp_path):
    code = "import sys; from rapcal_hf.cli import main; main(sys.argv[1:]); print('torch' in sys.modules)"
    with mock_server(echo) as server:
        argv = command(server.url, tmp_path, numbered(2))
        done = subprocess.run([sys.executable, "-c", code, *argv], capture_output=True, text=True, check=True)
    assert done.stdout.split()[-1] == "False"
    assert_own_answers(read_table(tmp_path / "out.csv"), 2)
