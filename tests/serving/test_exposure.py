"""Who may use a server, and what it tells them."""

import pytest
import requests

from rapcal_hf import workflows
from rapcal_hf.cli import main
from rapcal_hf.data import read_table
from tests.support.mock_openai import chat_reply, mock_server
from tests.support.serving import deaf_url, said, served
from tests.support.tiny import labelled_rows

EMAIL = "Write a polite two-sentence email"


def chat(server, text, **fields):
    body = {"model": "any", "messages": said(text), **fields}
    return requests.post(f"{server.url}/v1/chat/completions", json=body, timeout=60)


def test_other_machines_are_served_only_with_a_key_or_a_flag(capsys, monkeypatch):
    def refusal(*flags):
        # The model does not exist, so the server never listens.
        assert main(["serve", "--model", "no-such-model", "--host", "0.0.0.0", "--port", "0", *flags]) == 2
        return capsys.readouterr().err.splitlines()[-1]

    monkeypatch.delenv("RAPCAL_API_KEY", raising=False)
    monkeypatch.setattr("rapcal_hf.heads.storage.find_head", lambda *_, **__: (_ for _ in ()).throw(OSError("loads")))
    assert "Set RAPCAL_API_KEY or" in (message := refusal())
    assert "--allow-no-key" in message
    assert refusal("--allow-no-key").endswith("loads")
    monkeypatch.setenv("RAPCAL_API_KEY", "a-key")
    assert refusal().endswith("loads")


def test_only_the_log_tells_what_the_head_was_trained_on(head_folder, tmp_path):
    row = next(row for row in workflows.score(labelled_rows(9), model=head_folder) if "training_row" in row["flags"])
    asked = {name: row[name] for name in ("id", "question", "prediction")}
    with deaf_url() as larger:
        settings = {"log": tmp_path / "log.jsonl", "escalate_to": larger, "min_confidence": 1.0}
        with served(head_folder, **settings) as server:
            replies = [chat(server, row["question"]), chat(server, row["question"], stream=True)]
            replies += [
                requests.post(server.url + to, json={"rows": [asked]}, timeout=60) for to in ("/answer", "/score")
            ]
            replies.append(requests.get(f"{server.url}/metrics", timeout=60))
    assert [(reply.status_code, "training" in reply.text) for reply in replies] == [(200, False)] * 5
    assert ["seen_in_training" in row["flags"] for row in read_table(tmp_path / "log.jsonl")] == [True] * 4


@pytest.mark.parametrize("prompt", [None, "client"])
def test_a_message_goes_as_it_is_or_its_reply_says_that_it_did_not(head_folder, prompt):
    with (
        mock_server(lambda _: chat_reply("Dear Ann,\nThank you.")) as upstream,
        served(head_folder, upstream=upstream.url, prompt=prompt) as server,
    ):
        (choice,) = chat(server, EMAIL).json()["choices"]
    went_as_it_is = upstream.requests[0]["body"]["messages"] == said(EMAIL)
    assert (went_as_it_is, "rewritten" in choice["flags"]) == (prompt == "client", prompt is None)
