import gc
import gzip
import json
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import pytest
import requests

from rapcal_hf import CalibratedCausalLM, workflows
from rapcal_hf.cli import main
from rapcal_hf.errors import InputError
from rapcal_hf.scoring.head import HeadScorer
from tests.support.serving import said, served
from tests.support.tiny import labelled_rows, questions

KEY = "key-of-this-test"


@pytest.fixture(scope="module", autouse=True)
def _own_key():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_KEY", KEY)
        yield


@pytest.fixture(scope="module")
def model(head_folder):
    return CalibratedCausalLM.from_pretrained(head_folder)


@pytest.fixture(scope="module")
def url(head_folder, _no_keys_from_outside):
    with served(head_folder, max_rows=8, max_body_bytes=5000) as server:
        yield server.url


def post(url, rows, **fields):
    return requests.post(url, json={"rows": rows, **fields}, timeout=60)


def about(rows):
    return [{key: pytest.approx(v, abs=1e-4) if isinstance(v, float) else v for key, v in r.items()} for r in rows]


def wait_for_queue(url, rows):
    """Wait until so many rows are queued behind the first request of a `busy_server`."""
    for _ in range(3000):
        if requests.get(f"{url}/health", timeout=60).json()["queued_rows"] == 1 + rows:
            return
        time.sleep(0.01)
    pytest.fail(f"The queue never held {rows} rows.")


@contextmanager
def busy_server(model, monkeypatch, **settings):
    """A server whose model is held on a first request until `release` is set, so that later ones queue."""
    entered, release, traces = threading.Event(), threading.Event(), HeadScorer.traces

    def held(scorer, rows, *arguments, **options):
        entered.set()
        release.wait(60)
        if any(row["question"] == "crash" for row in rows):
            raise RuntimeError("private detail")
        return traces(scorer, rows, *arguments, **options)

    monkeypatch.setattr(HeadScorer, "traces", held)
    with served(model, **settings) as server, ThreadPoolExecutor(16) as pool:
        server.send = lambda route, row: pool.submit(post, f"{server.url}/{route}", [row])
        server.first, server.release = server.send("answer", {"question": "ba?"}), release.set
        entered.wait(60)
        try:
            yield server
        finally:
            release.set()


def test_answer_and_score_give_what_the_workflows_give(url, model):
    assert url.startswith("http://127.0.0.1:")
    asked = [{"id": "007", "question": q, "answers": ["fi"], "own": {"a": [1]}} for q in questions(3, seed=5)]
    asked += [{"messages": [{"role": "user", "content": "ba?"}]}, {"question": "de?", "prediction": "kept"}]
    found = post(f"{url}/answer", asked, min_confidence=0.5).json()["rows"]
    assert found == about(workflows.answer(asked, model=model, min_confidence=0.5))
    assert found[-1]["prediction"] == "kept"
    assert (
        post(f"{url}/answer", asked[-1:], overwrite=True).json()["rows"][0]["prediction"] == model.answer("de?").text
    )
    given = labelled_rows(8, seed=7)
    assert post(f"{url}/score", given).json() == {
        "rows": about(workflows.score(given, model=model)),
        "outcomes": ["answer"] * 8,
    }


@pytest.mark.parametrize("route", ["answer", "score"])
def test_a_threshold_of_another_head_is_rejected(url, model, route):
    health, rows = requests.get(f"{url}/health", timeout=60).json(), labelled_rows(1)
    assert (health["fingerprint"], health["task"]) == (model.fingerprint, "short")
    (row,) = post(f"{url}/{route}", rows, min_confidence=1, scored_by=model.fingerprint).json()["rows"]
    assert (row["scored_by"], row["abstain"]) == (model.fingerprint, True)
    refused = post(f"{url}/{route}", rows, min_confidence=1, scored_by="other")
    assert refused.status_code == 422
    assert f"for the head other, and this is {model.fingerprint}" in refused.json()["detail"]


def test_answers_are_graded_as_the_heads_task_grades(model, monkeypatch):
    monkeypatch.setattr(type(model.scorer.task), "grader", lambda prediction, answers, question: prediction == "de")
    with served(model) as server:
        given = [{"question": "ba?", "prediction": text, "answers": ["fi"]} for text in ("de", "fi")]
        assert [row["correct"] for row in post(f"{server.url}/answer", given).json()["rows"]] == [True, False]


def test_the_schema_describes_the_routes_and_columns(url):
    schema = requests.get(f"{url}/openapi.json", timeout=60).json()
    own = {"/answer", "/score", "/summary", "/health", "/metrics"}
    assert set(schema["paths"]) == {*own, "/v1/chat/completions", "/v1/models"}
    assert set(schema["paths"]["/score"]["post"]["responses"]) == {"200", "401", "413", "422", "429"}
    assert "confidence" in schema["components"]["schemas"]["ScoredRows"]["properties"]["rows"]["items"]["properties"]


@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        ("{", 422, "not JSON"),
        ('{"row": []}', 422, "Field required"),
        ('{"rows": ["ba?"]}', 422, "rows.0"),
        ('{"rows": [], "min_confidence": 2}', 422, "min_confidence"),
        ('{"rows": [{"question": "a"}, {"question": " "}]}', 422, "row 2: `question` is blank"),
        ('{"rows": [{"question": "a", "confidence": 7}]}', 422, "row 1: `confidence`"),
        ('{"rows": [{"question": "\\ud800"}]}', 422, "broken Unicode"),
        ('{"rows": [{"question": "a", "own": NaN}]}', 422, "NaN"),
        (json.dumps({"rows": [{"question": "a"}] * 9}), 422, "9 rows, over the limit of 8"),
        ('{"rows": [{"question": "é"}]}'.encode("latin-1"), 422, "not UTF-8: byte 24 is 0xe9"),
        ("[" * 4000, 422, "nested deeper"),
        ('{"rows": [{"question": "a", "own": ' + "[" * 500 + "]" * 500 + "}]}", 422, "nested deeper"),
        ('{"rows": [{"own": ' + "1" * 4400 + "}]}", 422, "4300 digits"),
        ('{"rows": [], "scored_by": "\\ud800"}', 422, "scored_by"),
        ('{"rows": [{"question": "a"}], "choices": ["a", "b"]}', 422, "takes no `choices`"),
        (" " * 5001, 413, "limit of 5,000 bytes"),
        ([b" " * 3000] * 2, 413, "limit of 5,000 bytes"),
    ],
    ids=range(17),
)
def test_a_bad_request_is_rejected_with_its_reason(url, body, status, reason):
    data = body if isinstance(body, str | bytes) else iter(body)  # An iterator is sent without a length.
    response = requests.post(f"{url}/answer", data, headers={"Content-Type": "application/json"}, timeout=60)
    assert response.status_code == status
    assert reason in response.json()["detail"]


def test_a_compressed_body_is_rejected_as_such(url):
    headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    response = requests.post(f"{url}/score", gzip.compress(b'{"rows": []}'), headers=headers, timeout=60)
    assert (response.status_code, response.json()["detail"][:22]) == (422, "The body is compressed")


def test_a_body_that_stalls_gets_a_timeout(url, monkeypatch):
    monkeypatch.setattr("rapcal_hf.serving.middleware._BODY_SECONDS", 0.05)
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=60)) as connection:
        connection.request("POST", "/score", "{", {"Content-Length": "99"})
        response = connection.getresponse()
        assert (response.status, json.load(response)["detail"][:23]) == (408, "The body did not arrive")


def test_a_key_guards_every_route_but_health(model):
    with served(model, api_key_env="TEST_KEY") as server:

        def statuses(**options):
            routes = [("GET", "health"), ("GET", ""), ("GET", "openapi.json"), ("POST", "answer"), ("POST", "score")]
            routes += [("GET", "metrics"), ("GET", "summary"), ("GET", "v1/models")]
            send = requests.request
            return [
                send(verb, f"{server.url}/{path}", json={"rows": []}, **options).status_code for verb, path in routes
            ]

        for header in ({}, *({"Authorization": value} for value in ("Bearer wrong", "Bearer é", "Basic é", KEY))):
            assert statuses(headers=header) == [200, *[401] * 7]
        assert statuses(headers={"Authorization": f"Bearer {KEY}"}) == statuses(auth=("anyone", KEY)) == [200] * 8
        refused = requests.post(f"{server.url}/v1/chat/completions", json={}, timeout=60)
        assert (refused.status_code, refused.json()["error"]["code"]) == (401, "invalid_api_key")


def test_concurrent_requests_share_a_batch_and_get_their_own_rows(model, monkeypatch):
    asked, given = questions(4, seed=7), labelled_rows(4, seed=8)
    expected = workflows.answer([{"question": q} for q in asked], model=model) + workflows.score(given, model=model)
    with busy_server(model, monkeypatch) as server:
        sent = [server.send("answer", {"question": q}) for q in asked] + [server.send("score", row) for row in given]
        wait_for_queue(server.url, 8)
        server.release()
        assert [reply.result().json()["rows"][0] for reply in sent] == about(expected)
        health = requests.get(f"{server.url}/health", timeout=60).json()
    assert (health["finished_rows"], health["finished_batches"]) == (9, 2)


def test_a_bad_request_never_fails_its_batch_mates(model, monkeypatch):
    with busy_server(model, monkeypatch) as server:
        sent = [server.send("answer", {"question": text}) for text in ("de?", "ba " * 600, "crash", "fi?")]
        wait_for_queue(server.url, 4)
        server.release()
        replies = [reply.result() for reply in sent]
    assert [reply.status_code for reply in replies] == [200, 422, 500, 200]
    assert replies[1].json()["detail"].startswith("the request, row 1: the prompt has")
    assert "private detail" not in replies[2].text


def test_a_full_queue_rejects_and_a_shutdown_finishes_accepted_work(model, monkeypatch):
    with busy_server(model, monkeypatch, max_queue_rows=3) as server:
        accepted = [server.first] + [server.send("answer", {"question": text}) for text in ("de?", "fi?")]
        wait_for_queue(server.url, 2)
        refused = server.send("answer", {"question": "go?"}).result()
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        assert "queue is full" in refused.json()["detail"]
        server.stop()
        with pytest.raises(requests.ConnectionError):
            wait_for_queue(server.url, -2)  # Polls until the port has closed.
        server.release()
        assert [reply.result().json()["rows"][0]["question"] for reply in accepted] == ["ba?", "de?", "fi?"]


def test_the_work_of_a_client_that_has_gone_is_dropped(model, monkeypatch):
    with busy_server(model, monkeypatch, max_queue_rows=5) as server:
        with closing(HTTPConnection(server.url.removeprefix("http://"))) as leaving:
            body = json.dumps({"rows": [{"question": "de?"}] * 4})
            leaving.request("POST", "/answer", body, {"Content-Type": "application/json"})
            wait_for_queue(server.url, 4)
        wait_for_queue(server.url, 0)
        staying = server.send("answer", {"question": "fi?"})
        server.release()
        assert (server.first.result().status_code, staying.result().status_code) == (200, 200)
        assert requests.get(f"{server.url}/health", timeout=60).json()["finished_rows"] == 2


def test_the_command_prints_its_address_and_ends_well_on_sigterm(head_folder, monkeypatch, capsys):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("Only the main thread gets signals.")
    monkeypatch.setattr("uvicorn.Server.main_loop", terminate)
    assert main(["serve", "--model", head_folder, "--port", "0"]) == 0
    assert capsys.readouterr().out.startswith("Serving on http://127.0.0.1:")


async def terminate(server):
    signal.raise_signal(signal.SIGTERM)
    assert server.should_exit


def test_a_stopped_server_has_freed_its_model_and_restored_the_interpreter(head_folder, monkeypatch):
    opened, real = [], CalibratedCausalLM.from_pretrained
    interval, thresholds = sys.getswitchinterval(), gc.get_threshold()

    def watched(*arguments, **options):
        model = real(*arguments, **options)
        opened.append(weakref.ref(model.backbone))
        return model

    monkeypatch.setattr(CalibratedCausalLM, "from_pretrained", watched)
    with served(head_folder) as server:
        replies = [post(f"{server.url}/answer", [{"question": text}]) for text in ("ba?", "ba " * 600)]
        assert [reply.status_code for reply in replies] == [200, 422]
        assert requests.post(f"{server.url}/v1/chat/completions", json={"messages": said("ba?")}, timeout=60).ok
    assert [backbone() for backbone in opened] == [None]
    assert (gc.get_threshold(), sys.getswitchinterval()) == (thresholds, pytest.approx(interval, abs=1e-5))


def test_a_taken_port_and_a_plain_backbone_are_rejected(url, backbone_folder):
    with pytest.raises(InputError, match="Cannot listen on 127"):
        workflows.serve("never loaded", port=int(url.rpartition(":")[2]))
    with pytest.raises(InputError, match="plain backbone"):
        workflows.serve(backbone_folder, port=0)
