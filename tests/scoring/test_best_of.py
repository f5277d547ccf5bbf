"""Choosing among several replies: the rule, and the same choice from Python, a table, an API and the gateway."""

import json
import threading
from http.client import HTTPConnection

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rapcal_hf import CalibratedCausalLM
from rapcal_hf.backends.endpoints import RequestError
from rapcal_hf.cli import main
from rapcal_hf.core.span import span_column
from rapcal_hf.data import read_table, write_table
from rapcal_hf.errors import InputError
from rapcal_hf.scoring.best_of import BestOf, Candidates
from rapcal_hf.tasks import Task
from rapcal_hf.workflows import answer, fit
from tests.support.mock_openai import chat_reply, failure, mock_server, question_of, token
from tests.support.scripted import scripted_model
from tests.support.serving import api_rows, client_of, said, served, wait_until
from tests.support.tiny import questions, tiny_tokenizer

SHORT, CHAT, JSON = map(Task.named, ("short", "chat", "json"))
# The likeliest first word leads to the less likely answer.
FORKED = {":": {" ba": 0.6, " de": 0.4}, " ba": {" fi": 0.5, " go": 0.3, " ku": 0.2}}


def scored(task, text, confidence, *flags):
    row = {"question": "Which?", "prediction": text, "confidence": confidence, "flags": list(flags)}
    return row | task.spans_column([span | {"confidence": confidence} for span in span_column(task.spans(row, text))])


def best_row(*replies, task=SHORT):
    return BestOf(len(replies)).choose(Candidates(task, (scored(task, *reply) for reply in replies)))[1]


def chosen(*replies, task=SHORT):
    row = best_row(*replies, task=task)
    return row["prediction"], round(row["confidence"], 6), *row["flags"]


def scripted(script):
    """Its head gives the likelihood."""
    model = scripted_model(script, tiny_tokenizer(), positions=512)
    model.head.config.training = {"stage": "fit", "rows": 1, "conversations": 0}
    return model


def test_rivals_share_one_probability_and_other_wordings_do_not():
    assert chosen(("Lima", 0.3), ("Quito", 0.4)) == ("Quito", 0.4)
    assert chosen(("Lima", 0.9), ("Quito", 0.6), ("quito", 0.5)) == ("Lima", 0.6)
    assert chosen(("Lima", 0.9), ("lima.", 0.8), ("Lima, Peru", 0.8)) == ("Lima", 0.9)


def test_votes_break_a_near_tie_and_a_tie_goes_to_the_greedy_reply():
    assert chosen(("Lima", 0.3), ("Quito", 0.25), ("Quito", 0.25)) == ("Quito", 0.25)
    assert chosen(("Lima", 0.3), ("Quito", 0.3)) == ("Lima", 0.3)


def test_solutions_vote_by_their_final_answer():
    texts = ["2 + 3 = 6. The answer is 6.", "2 + 3 = 5. The answer is 5.", "3 + 2 is five. The answer is 5."]
    assert chosen(*zip(texts, [0.45, 0.4, 0.3], strict=True), task=Task.named("reasoning")) == (texts[1], 0.4)


def test_a_span_shares_its_probability_with_the_rivals_that_contradict_it():
    row = best_row(("The answer is 6.", 0.9), ("The answer is 5.", 0.6), task=Task.named("reasoning"))
    assert row["confidence"] == row["spans"][0]["confidence"] == pytest.approx(0.6)
    row = best_row(('{"city": "Lima", "seats": 2}', 0.9), ('{"city": "Lima", "seats": 3}', 0.6), task=JSON)
    assert [row["confidence"], *(span["confidence"] for span in row["spans"])] == pytest.approx([0.6, 0.9, 0.6])


def test_a_sample_does_not_win_by_saying_less():
    whole, other = "It opens at 9. It shuts at 5. It is free.", "It opens at 9. It is free."
    assert chosen((whole, 0.8), ("There is a museum.", 0.98), task=CHAT) == (whole, 0.8)
    assert chosen((whole, 0.8), (f"{other} It", 0.98, "truncated"), task=CHAT) == (whole, 0.8)
    assert chosen(('{"a": 1, "b": 2, "c": 3}', 0.8), ('{"a": 1}', 0.98), task=JSON)[1] == 0.8
    assert chosen((whole, 0.8), (other, 0.9), task=CHAT) == (other, 0.9)
    # The greedy reply may be brief, and under a tight limit every reply is cut off.
    assert chosen(("At 9.", 0.9), (whole, 0.8), (whole, 0.8), task=CHAT) == ("At 9.", 0.9)
    assert chosen((whole, 0.8, "truncated"), (other, 0.9, "truncated"), task=CHAT) == (other, 0.9, "truncated")


def test_a_part_of_a_list_does_not_get_the_votes_of_the_whole():
    whole, part = json.dumps(["bolts", "nails"]), json.dumps(["bolts"])
    assert chosen(*[(whole, 0.75)] * 3, (part, 0.8), task=JSON) == (whole, round(0.75 / 1.55, 6))


def test_no_pair_is_compared_again_in_each_round(monkeypatch):
    pairs = []
    monkeypatch.setattr(SHORT, "agree", lambda row, _, other: pairs.append((row["prediction"], other)) or [0.0])
    drawn = Candidates(SHORT, [scored(SHORT, "Lima", 0.6), scored(SHORT, "Quito", 0.6)])
    while numbers := BestOf(12, stop_at=0.55).next_samples(drawn):
        drawn.replies += [scored(SHORT, f"city {number}", 0.6) for number in numbers]
    assert (len(drawn.replies), len(pairs)) == (12, 12 * 11 / 2)


def test_an_invalid_reply_is_chosen_only_if_all_are():
    assert chosen(("", 0.0, "empty"), ("Hello!", 1.0, "no_claim"), ("Lima", 0.01)) == ("Lima", 0.01)
    assert chosen(("", 0.0, "empty"), ("No idea.", 0.0, "refused")) == ("", 0.0, "empty")


@settings(max_examples=50, derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["Lima", "Quito", "La Paz"]), st.floats(0, 1)), min_size=1, max_size=8))
def test_choosing_never_raises_a_confidence(replies):
    text, confidence = chosen(*replies)
    own = max(p for other, p in replies if other == text)
    assert own / 3 - 1e-6 <= confidence <= own + 1e-6


def test_a_better_answer_than_the_greedy_one_is_found():
    model = scripted(FORKED)
    greedy, best = model.answer("ba?"), model.answer("ba?", best_of=16)
    assert (greedy.text, greedy.best_of, best.text, best.best_of) == ("ba fi", 1, "de", 16)
    assert best.confidence == best.spans[0].confidence == pytest.approx(0.4, abs=1e-3)


def test_the_span_of_a_short_answer_has_its_confidence_after_the_choice():
    model = scripted(FORKED)
    model.head.config.shift = 3.0
    best = model.answer("ba?", best_of=8)
    assert best.spans[0].confidence == best.confidence < model.score("ba?", best.text) - 0.3


def test_sampling_stops_at_the_first_reply_that_is_sure_enough():
    model, asked = scripted(FORKED), questions(12)
    drawn = [[own.text for own in samples] for samples in model.sample(asked, 8, temperature=0.8)]
    needed = [[*texts[1:], "de"].index("de") + 2 for texts in drawn]
    found = model.answer(asked, best_of=8, min_confidence=0.35, batch_size=5)
    assert [(one.best_of, one.abstain) for one in found] == [(min(count, 8), count > 8) for count in needed]
    assert len(set(needed)) > 2
    assert model.answer("ba?", best_of=8, min_confidence=0.25).best_of == 1
    # A guarantee is for the best of all.
    assert model.answer("ba?", best_of=8, min_confidence=0.25, scored_by=model.fingerprint).best_of == 8


def test_if_every_reply_is_invalid_the_row_is_flagged_and_not_confident():
    best = scripted({}).answer("ba?", best_of=4, min_confidence=0.1)
    assert (best.flags, best.confidence, best.abstain, best.best_of) == (("empty",), 0, True, 4)


def test_options_are_not_sampled():
    model = scripted_model(FORKED, tiny_tokenizer(), positions=2048)
    assert model.answer("ba?", choices=["ba", "de"], best_of=4).best_of == 1


@pytest.mark.parametrize("count", [0, 65, 2.5, True])
def test_a_bad_count_is_refused(count):
    with pytest.raises(InputError, match="best_of"):
        scripted({}).answer("ba?", best_of=count)


def test_the_command_writes_one_row_a_question_as_python_chooses(head_folder, tmp_path):
    rows = [{"question": question, "answers": ["ba"]} for question in questions(5)]
    rows[1] |= {"prediction": "de"}
    rows[2] |= {"sample": "blood", "best_of": "five sets"}
    write_table(rows, tmp_path / "rows.jsonl")
    files = ["--data", str(tmp_path / "rows.jsonl"), "--out", str(tmp_path / "out.jsonl")]
    main(["answer", "--model", str(head_folder), "--best-of", "4", "--batch-size", "2", *files])
    found, expected = (
        read_table(tmp_path / "out.jsonl"),
        CalibratedCausalLM.from_pretrained(head_folder).answer(rows, best_of=4),
    )
    assert [row.get("best_of") for row in found] == [4, None, 4, 4, 4]
    assert (found[1]["prediction"], found[2]["sample"], found[2]["best_of_original"]) == ("de", "blood", "five sets")
    for index in 0, 2, 3, 4:
        assert found[index]["prediction"] == expected[index].text
        assert found[index]["confidence"] == pytest.approx(expected[index].confidence, abs=1e-4)
        assert found[index]["correct"] is not None
    with pytest.raises(InputError, match="Give one of them"):
        answer(rows, model=head_folder, best_of=2, samples=2, temperature=1)


def test_without_a_head_the_likeliest_reply_is_chosen():
    (row,) = answer([{"question": "ba?"}], model=scripted_model(FORKED, tiny_tokenizer()), best_of=16)
    assert (row["prediction"], "confidence" in row, "sample" in row) == ("de", False, False)


@pytest.fixture(scope="module")
def api_head():
    return fit(api_rows(200), disable_tqdm=True)


def upstream(body):
    """Unsure unless it samples, or the question is easy."""
    if (question := question_of(body)) == "private?" and not body["temperature"]:
        return chat_reply("I don't know.")
    text, probability = ("Lima", 0.95) if body["temperature"] or question == "easy?" else ("Quito", 0.05)
    return chat_reply(text, [token(text, probability)]) | {"usage": {"total_tokens": 10}}


def test_an_api_is_asked_only_until_a_reply_is_sure_and_a_refusal_stands(api_head):
    rows = [{"question": question} for question in ("easy?", "hard?", "private?")]
    with mock_server(upstream) as server:
        found = answer(rows, model=api_head, base_url=server.url, api_model="m", best_of=8, min_confidence=0.6)
    expected = [("Lima", 1, False), ("Lima", 2, False), ("I don't know.", 1, True)]
    assert [(row["prediction"], row["best_of"], row["abstain"]) for row in found] == expected
    assert sorted(request["body"]["temperature"] for request in server.requests) == [0, 0, 0, 0.8]


def test_no_reply_is_paid_for_twice_after_a_failure(tmp_path):
    is_down = [True]
    with mock_server(lambda body: failure(400) if is_down and body["temperature"] else upstream(body)) as server:
        options = {"base_url": server.url, "api_model": "m", "best_of": 2, "out": tmp_path / "out.jsonl"}
        with pytest.raises(RequestError, match=r"--skip-failed\. The answers so far|--skip-failed\.$"):
            answer([{"question": "hard?"}], **options)
        is_down.clear()
        answer([{"question": "hard?"}], **options)
    assert [request["body"]["temperature"] for request in server.requests].count(0) == 1
    assert [row["prediction"] for row in read_table(tmp_path / "out.jsonl")] == ["Lima"]
    assert [path.name for path in tmp_path.iterdir()] == ["out.jsonl"]


def test_a_stopped_run_does_not_resume_with_the_samples_of_another_seed(tmp_path, monkeypatch):
    monkeypatch.setattr("rapcal_hf.core.store.CHUNK_ROWS", 1)
    rows, is_down = [{"question": "hard?"}, {"question": "last?"}], [True]

    def respond(body):
        if is_down and question_of(body) == "last?":
            return failure(400)
        return chat_reply(text := f"seed {body.get('seed')}", [token(text, 0.1 + body["temperature"])])

    with mock_server(respond) as server:
        options = {"base_url": server.url, "api_model": "m", "best_of": 2, "out": tmp_path / "out.jsonl"}
        with pytest.raises(RequestError, match="row 2"):
            answer(rows, seed=1, **options)
        is_down.clear()
        answer(rows, seed=2, **options)
    assert len({row["prediction"] for row in read_table(tmp_path / "out.jsonl")}) == 1


def test_skipped_requests_are_reported_and_not_counted(caplog):
    def respond(body):
        return failure(400) if body["temperature"] or question_of(body) == "bad?" else upstream(body)

    with mock_server(respond) as server:
        rows = [{"question": "hard?"}, {"question": "bad?"}]
        found = answer(rows, base_url=server.url, api_model="m", best_of=3, skip_failed=True)
    assert [(row["flags"], row["best_of"]) for row in found] == [([], 1), (["failed"], 0)]
    assert "1 of a batch's 2 requests got no answer. the data, row 2" in caplog.text


def test_overwriting_drops_the_old_count_and_keeps_a_column_of_the_users(tmp_path):
    with mock_server(upstream) as server:
        options = {"base_url": server.url, "api_model": "m", "overwrite": True}
        answer([{"question": "hard?"}], best_of=2, out=(out := tmp_path / "out.csv"), **options)
        (again,), (plain,) = (answer(out, best_of=count, **options) for count in (3, 1))
        (own,) = answer(answer([{"question": "hard?", "best_of": 5}], **options), **options)
    assert (again["best_of"], "best_of_original" in again, "best_of" in plain, own["best_of"]) == (3, False, False, 5)


def test_the_gateway_chooses_as_python_does_and_logs_the_choice(tmp_path):
    model, log = scripted(FORKED), tmp_path / "log.jsonl"
    expected = model.answer("ba?", best_of=8, min_confidence=0.35, seed=3)
    with served(model, min_confidence=0.35, log=log) as server, client_of(server) as client:
        asked = {"model": "any", "messages": said("ba?"), "seed": 3, "extra_body": {"best_of": 8}}
        (choice,) = client.chat.completions.create(**asked).choices
        pieces = [
            chunk.choices[0].delta.content or "" for chunk in client.chat.completions.create(**asked, stream=True)
        ]
        with pytest.raises(openai.BadRequestError, match="`n` must be 1"):
            client.chat.completions.create(**asked, n=2)
    assert (choice.message.content, "".join(pieces), choice.best_of) == ("de", "de", expected.best_of)
    assert choice.confidence == choice.spans[0]["confidence"] == pytest.approx(expected.confidence, abs=1e-4)
    assert [(row["prediction"], row["abstain"], "sample" in row) for row in read_table(log)] == [
        ("de", False, False)
    ] * 2


def test_the_gateway_samples_an_upstream_and_keeps_what_it_has_if_that_fails(api_head):
    def respond(body):
        return failure(429) if question_of(body) == "busy?" and body["temperature"] else upstream(body)

    with mock_server(respond) as mock, served(api_head, upstream=mock.url) as server, client_of(server) as client:
        hard, busy = (
            client.chat.completions.create(model="m", messages=said(text), seed=1, extra_body={"best_of": 3})
            for text in ("hard?", "busy?")
        )
    assert (hard.choices[0].message.content, hard.choices[0].best_of, hard.usage.total_tokens) == ("Lima", 3, 30)
    assert (busy.choices[0].message.content, busy.choices[0].best_of) == ("Quito", 1)
    bodies = [request["body"] for request in mock.requests[:3]]
    assert (len({body["seed"] for body in bodies}), any("best_of" in body for body in bodies)) == (3, False)


def test_an_upstream_that_cannot_be_greedy_still_gets_the_clients_temperature(api_head):
    def respond(body):
        if body.get("temperature", 1) != 1:
            return failure(400, "Unsupported value: 'temperature' does not support 0 with this model.")
        return chat_reply("Lima")

    with mock_server(respond) as mock, served(api_head, upstream=mock.url) as server, client_of(server) as client:
        reply = client.chat.completions.create(
            model="m", messages=said("hard?"), temperature=1, extra_body={"best_of": 2}
        )
    assert reply.choices[0].best_of == 2


def test_a_doubtful_reply_is_logged_if_its_client_leaves_during_the_sampling(api_head, tmp_path):
    log, is_sampling, has_left = tmp_path / "log.jsonl", threading.Event(), threading.Event()

    def respond(body):
        if body["temperature"]:
            is_sampling.set()
            has_left.wait(60)
        return upstream(body)

    with mock_server(respond) as mock, served(api_head, upstream=mock.url, min_confidence=0.6, log=log) as server:
        client = HTTPConnection(server.url.removeprefix("http://"))
        body = json.dumps({"messages": said("hard?"), "best_of": 2})
        client.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
        is_sampling.wait(60)
        client.close()
        try:
            wait_until(log.read_text)
        finally:
            has_left.set()
    assert [row["prediction"] for row in read_table(log)] == ["Quito"]
