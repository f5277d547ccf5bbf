import pickle
import random

import numpy as np
import pytest
import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, TrainerState
from trl import GRPOConfig, GRPOTrainer, RLOOConfig, RLOOTrainer

from rapcal_hf import CalibratedCausalLM, check
from rapcal_hf.errors import InputError
from rapcal_hf.integrations import confidence_reward
from rapcal_hf.workflows import fit
from tests.support.heads import random_head
from tests.support.tiny import labelled_rows, questions, tiny_backbone, tiny_tokenizer

ASKED, REPLIES = questions(3, seed=9), ["ba", "de fi", "fi"]
POLICY = "Items may be returned within 30 days. Parking is free."
QUESTION, RIGHT, WRONG = "When may items be returned?", "Items may be returned within 30 days.", "Within 60 days."
BOOKING = "I need 2 seats to Lima."
SCHEMA = {"type": "object", "properties": {"city": {"type": ["string", "null"]}, "seats": {"type": "integer"}}}
CALL = {"role": "assistant", "tool_calls": [{"type": "function", "function": {"name": "search", "arguments": {}}}]}


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def user(content):
    return turn("user", content)


def said(content, **more):
    return turn("assistant", content, **more)


@pytest.fixture(scope="module")
def model(head_folder):
    return CalibratedCausalLM.from_pretrained(head_folder)


@pytest.fixture(scope="module")
def reward(head_folder):
    return confidence_reward(head_folder)


@pytest.fixture
def grounding():
    return confidence_reward("builtin:grounding")


@pytest.fixture(autouse=True)
def _without_telemetry(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)


def close_to(values):
    return pytest.approx(values, abs=1e-5)


@pytest.mark.parametrize(
    ("prompt", "completion"),
    [
        (lambda q: q, lambda r: f" {r}\n"),
        (lambda q: q, lambda r: f"<think>{'de ' * 900}</think> <answer>{r}</answer>"),
        (lambda q: [user(q)], lambda r: [said(r)]),
        (lambda q: [user(q)], lambda r: [said(r, reasoning_content="It may be de.", tool_calls=[])]),
        (lambda q: [turn("system", "You are a helpful assistant. Be brief."), user(q)], lambda r: [said(r)]),
        (lambda q: [user([{"type": "text", "text": q}])], lambda r: [said([{"type": "text", "text": r}])]),
        (lambda q: [user(q)], lambda r: [CALL, turn("tool", "[]"), said(r)]),
    ],
    ids=["text", "tags", "one turn", "reasoning_content", "persona", "parts", "fruitless tool"],
)
def test_a_short_head_reads_a_question_in_its_own_prompt(model, reward, prompt, completion):
    found = reward(prompts=list(map(prompt, ASKED)), completions=list(map(completion, REPLIES)))
    assert found == close_to(model.score(ASKED, REPLIES))
    assert {type(value) for value in found} == {float}
    assert min(found) > 0


def test_the_column_question_is_read_in_place_of_a_formatted_prompt(model, reward):
    shots = [[user("ba?"), said("de"), user(f"Q: {question}")] for question in ASKED]
    expected = close_to(model.score(ASKED, REPLIES))
    assert reward([f"Q: {question}\nA:" for question in ASKED], REPLIES, question=ASKED) == expected
    assert reward(shots, [[said(reply)] for reply in REPLIES], question=ASKED) == expected


def test_what_the_policy_was_told_is_not_dropped(model, reward):
    prompt, completion = [turn("system", "ba is de."), user("ba?")], [CALL, turn("tool", "de is fi."), said("fi")]
    expected = model.score("ba?", "fi", context=["fi ba", "ba is de.", "de is fi."])
    assert reward([prompt], [completion], context=["fi ba"]) == close_to([expected])
    history = [user("ba?"), said("de"), user("fi?")]
    assert reward([history], [[said("ba")]]) == close_to([model.score(history, "ba")])


def test_labels_stale_columns_and_trls_keywords_never_reach_the_head(reward, grounding):
    stale = {"prediction": "de", "confidence": 7, "flags": ["refused"], "spans": [{"start": 0, "end": 1}]}
    gold = {"answers": ["I don't know."], "correct": "maybe", "error_spans": 3, "fields": 1, "messages": [said("x")]}
    columns = {name: [value] * 2 for name, value in {**stale, **gold, "task": "code", "system": "Go."}.items()}
    own = {"completion_ids": [[1], [2]], "trainer_state": TrainerState(), "log_metric": print, "environments": None}
    for function, reply, context in (reward, "ba", None), (grounding, RIGHT, POLICY):
        batch = {"prompts": [QUESTION] * 2, "completions": [reply, "I don't know."], "context": [context] * 2}
        found = function(**batch, **columns, **own)
        assert found == close_to(function(**batch))
        assert found[0] > found[1] == 0


@pytest.mark.parametrize(
    "completion",
    [
        *("", " \n", "<think>It may be ba, but", "I don't know.", "Hello!", "...", "ba \ud83d"),
        pytest.param("ba de " * 20, id="longer than any that the head knows"),
        pytest.param("ba de " * 900, id="longer than the window"),
        "это столица страны",
        [],
        [said(None)],
        [{"role": "assistant", "reasoning_content": "ba"}],
        [CALL],
        [{**CALL, "content": "ba"}],
        [{**CALL, "content": "ba"}, turn("tool", "ba")],
    ],
    ids=ascii,
)
def test_what_is_no_answer_gets_nothing_and_spares_the_rest_of_its_batch(model, reward, completion):
    first, last = model.score(ASKED[:2], REPLIES[:2])
    found = reward([ASKED[0], ASKED[2], ASKED[1]], [REPLIES[0], completion, REPLIES[1]])
    assert found == close_to([first, 0, last])


def test_each_cause_of_a_zero_is_logged_once(head_folder, grounding, caplog):
    short = confidence_reward(head_folder)
    for _ in range(2):
        assert short(["ba " * 900], ["de"]) == grounding([QUESTION], [RIGHT]) == [0]
    too_long, no_context = (record.getMessage() for record in caplog.records if "reward of 0" in record.getMessage())
    assert "too long for this model" in too_long
    assert "no context" in no_context


@pytest.mark.parametrize(
    ("prompt", "before", "columns"),
    [
        (QUESTION, None, {"context": [POLICY] * 2}),
        ([user(QUESTION)], [], {"context": [[{"title": "Shop", "text": POLICY}]] * 2}),
        ([turn("system", POLICY), user(QUESTION)], [], {"context": [None] * 2}),
        ([user(QUESTION)], [CALL, turn("tool", POLICY, name="search")], {}),
        (f"{POLICY} {'The shop is old. ' * 10}\n{QUESTION}", None, {}),
    ],
    ids=["column", "documents", "system prompt", "tool", "pasted"],
)
def test_grounding_finds_the_context(grounding, prompt, before, columns):
    completions = [reply if before is None else [*before, said(reply)] for reply in (RIGHT, WRONG)]
    right, wrong = grounding([prompt] * 2, completions, **columns)
    assert right > 0.9 > 0.2 > wrong > 0


def test_grounding_gives_the_confidence_of_check(grounding):
    asked, replies = [QUESTION, QUESTION, "Is parking free?"], [f"Hello! {RIGHT}", WRONG, "Yes."]
    expected = [answer.confidence for answer in check(replies, context=POLICY, question=asked)]
    assert grounding(asked, replies, context=[POLICY] * 3) == close_to(expected)


def test_a_policys_own_earlier_turn_is_no_context(grounding):
    completion = [{**CALL, "content": WRONG}, turn("tool", POLICY), said(WRONG)]
    assert grounding([[user(QUESTION)]], [completion])[0] < 0.2


@pytest.mark.parametrize(
    "reply", ["Here is the answer:", "I hope this helps with your return.", "[1]", "Thanks!", QUESTION, "the"]
)
def test_a_reply_that_passes_the_check_by_claiming_nothing_gets_nothing(grounding, reply):
    assert grounding([QUESTION], [reply], context=[POLICY]) == [0]


@pytest.mark.parametrize("question", ["May items be returned within 30 days?", "when may items be returned "])
def test_an_echo_of_the_question_gets_nothing(grounding, question):
    assert grounding([question] * 2, [question, f"Thanks! {question}"], context=[POLICY] * 2) == [0, 0]


def test_json_takes_its_schema_from_a_column_or_a_keyword():
    replies = ['{"city": "Lima", "seats": 2}', '{"city": "Quito"}', '{"seats": "two"}', '{"city": "Li', "Lima"]
    expected = [answer.confidence for answer in check(replies, context=BOOKING, schema=SCHEMA)]
    assert expected[0] > expected[1] > 0 == max(expected[2:])
    by_column, by_keyword = confidence_reward("builtin:json"), confidence_reward("builtin:json", schema=SCHEMA)
    assert by_column(["Extract."] * 5, replies, context=[BOOKING] * 5, schema=[SCHEMA] * 5) == close_to(expected)
    assert by_keyword([[user(BOOKING)]] * 5, [[said(reply)] for reply in replies]) == close_to(expected)


@pytest.mark.parametrize("schema", [SCHEMA, None])
def test_json_without_a_value_gets_nothing(schema):
    replies = ["{}", "[]", "null", '{"city": null}']
    assert confidence_reward("builtin:json")(["Good morning."] * 4, replies, schema=[schema] * 4) == [0] * 4


def test_an_option_head_takes_its_choices_from_a_column(backbone_folder):
    head, choices = random_head(backbone_folder, task="choice"), ["ba", "Thanks!"]
    expected = head.score(["de?"] * 2, choices, choices=choices)
    found = confidence_reward(head)(["de?"] * 3, [*choices, "fi"], choices=[choices] * 3)
    assert found == pytest.approx([*expected, 0], rel=1e-3, abs=0)


def test_a_head_that_cannot_read_completions_is_rejected_at_once(backbone_folder):
    with pytest.raises(InputError, match="plain backbone"):
        confidence_reward(backbone_folder)
    rows = [{**row, "token_probs": [0.3 + 0.4 * row["correct"]]} for row in labelled_rows(40)]
    with pytest.raises(InputError, match="reads `token_probs`, which completions lack"):
        confidence_reward(fit(rows))


def test_it_can_be_pickled_after_use(reward, grounding):
    for function, batch in (reward, (ASKED, REPLIES)), (grounding, ([[turn("system", POLICY), user("?")]], [RIGHT])):
        expected, restored = function(*batch), pickle.loads(pickle.dumps(function))
        assert (restored(*batch), restored.__name__) == (close_to(expected), "confidence_reward")


def test_it_leaves_the_policy_and_the_random_generators_alone(head_folder):
    def generators():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    policy = tiny_backbone(attention_dropout=0.5).train()
    policy.register_forward_pre_hook(lambda *_: pytest.fail("The policy ran.") if _[0] is policy else None)
    before = generators()
    function = confidence_reward(head_folder, backbone=policy, tokenizer=tiny_tokenizer())
    assert function(ASKED, REPLIES) == close_to(confidence_reward(head_folder)(ASKED, REPLIES))
    assert generators() == before
    assert all(module.training for module in policy.modules())
    assert all(weight.requires_grad and weight.grad is None for weight in policy.parameters())


@pytest.mark.parametrize(
    ("trainer", "config", "sharing", "lora"),
    [
        (GRPOTrainer, GRPOConfig, "weights", False),
        (GRPOTrainer, GRPOConfig, "object", True),
        (RLOOTrainer, RLOOConfig, "keyword", False),
    ],
)
def test_trl_trains_a_policy_that_is_the_heads_backbone(
    model, head_folder, backbone_folder, tmp_path, trainer, config, sharing, lora
):
    policy = AutoModelForCausalLM.from_pretrained(backbone_folder)
    head = CalibratedCausalLM.from_pretrained(head_folder, backbone=policy)
    function = confidence_reward(head_folder, backbone=policy) if sharing == "keyword" else confidence_reward(head)
    policy, seen = head.backbone if sharing == "object" else policy, []

    def recording(prompts, completions, **_):
        texts = [turns[0]["content"] for turns in prompts], [turns[0]["content"] for turns in completions]
        seen.extend(confidence_reward(model)(*texts))
        return [0.0] * len(prompts)

    ids = torch.tensor([[5, 6, 7]])
    before = policy(ids).logits
    sizes = {"per_device_train_batch_size": 8, "num_generations": 4, "max_completion_length": 2, "max_steps": 2}
    training = trainer(
        policy,
        reward_funcs=[function, recording],
        args=config(tmp_path, learning_rate=0.05, use_cpu=True, bf16=False, save_strategy="no", beta=0.0, **sizes),
        train_dataset=Dataset.from_list([{**row, "prompt": [user(row["question"])]} for row in labelled_rows(4)]),
        processing_class=tiny_tokenizer(),
        peft_config=LoraConfig(r=2, task_type="CAUSAL_LM") if lora else None,
    )
    training.train()
    assert not torch.allclose(policy.eval()(ids).logits, before, atol=1e-3)
    assert training.state.log_history[-1]["rewards/confidence_reward/mean"] == close_to(np.mean(seen))
    assert max(seen) > 0
    assert function(ASKED, REPLIES) == close_to(model.score(ASKED, REPLIES))
