"""The fast paths skip the work that they should, counted in tokens, and never serve a stale result."""

import math
import random
from itertools import accumulate, chain

import pytest
import torch

from rapcal_hf import CalibratedCausalLM
from rapcal_hf.backends.architecture import decoder_layers
from rapcal_hf.backends.backend import Decoding
from rapcal_hf.backends.engine.engine import Engine
from rapcal_hf.backends.engine.jobs import Job
from rapcal_hf.data import Table
from rapcal_hf.modeling.adapters import merge_if_exact
from rapcal_hf.training.config import paper_lora_config
from rapcal_hf.workflows import fit, score
from rapcal_hf.workflows._score import open_head
from tests.support.scripted import read, scripted_model
from tests.support.tiny import WORDS, labelled_rows, questions, tiny_backbone, tiny_model, tiny_tokenizer

QUESTIONS = questions(6)


def tokens_run(model, call, *, cold=False):
    if cold and model.engine.packs:
        model.backend.clear_cache()
    counts = []
    layer = model.backbone.get_decoder().layers[0]
    with layer.register_forward_pre_hook(lambda _, inputs: counts.append(inputs[0].shape[:2].numel())):
        call()
    return sum(counts)


def likelihoods(model):
    return pytest.approx([math.log(read(model, QUESTIONS[:1], ["ba"])[0].likelihood)], abs=1e-4)


def plain_likelihood(model):
    prompt, (answer,) = (
        model.tokenizer.encode(text, add_special_tokens=False) for text in (model.render_prompt(QUESTIONS[0]), " ba")
    )
    return [model.backbone(torch.tensor([prompt])).logits[0, -1].log_softmax(-1)[answer].item()]


def test_a_later_call_does_not_run_the_examples_again():
    model = tiny_model()
    first = model.score(QUESTIONS[0], "ba")
    whole = len(model.tokenizer.encode(model.render_prompt(QUESTIONS[0])))
    assert tokens_run(model, lambda: model.score(QUESTIONS[0], "ba")) < whole / 2
    assert model.score(QUESTIONS[0], "ba") == pytest.approx(first, rel=1e-4)


def distinct_tokens(model, rows, predictions):
    """The size of the rows' prefix tree."""
    whole = [prompt + answer for prompt, answer in zip(*model.backend.encode(rows, predictions), strict=True)]
    return len({tuple(tokens[: length + 1]) for tokens in whole for length in range(len(tokens))})


# The tokens with which each call checks that the backbone has not changed.
PROBE = 2


@pytest.fixture(scope="module")
def reading():
    passages = [" ".join(questions(6, seed)) for seed in range(1, 9)]
    rows = [{"context": passage, "question": question} for passage in passages for question in QUESTIONS]
    return random.Random(0).sample(rows, len(rows))


@pytest.mark.parametrize("calls", [1, 4])
def test_each_passage_is_read_once_in_any_order_and_any_number_of_calls(reading, calls):
    model = tiny_model()
    chunks = [reading[start::calls] for start in range(calls)]
    scored = tokens_run(model, lambda: [model.score(chunk, ["ba"] * len(chunk)) for chunk in chunks], cold=True)
    assert scored == distinct_tokens(model, reading, ["ba"] * len(reading)) + calls * PROBE
    written = tokens_run(model, lambda: [model.answer(chunk, max_new_tokens=1) for chunk in chunks], cold=True)
    # An answer whose text tokenises otherwise than it was written is read again.
    assert written < 1.1 * scored


def test_the_continuations_of_one_prompt_read_it_once():
    model, options = tiny_model(), [f"{first} {second}" for first in WORDS[:7] for second in WORDS[:11]]
    rows = [{"question": QUESTIONS[0]}] * 77
    found = tokens_run(model, lambda: model.score(rows, options, batch_size=77), cold=True)
    assert found == distinct_tokens(model, rows, options) + PROBE


def test_a_conversations_earlier_turns_are_not_read_again():
    model, turns = tiny_model(), []
    for question in QUESTIONS[:3]:
        known = len(model.backend.encode([{"messages": turns}], ["ba de"])[0][0]) if turns else 0
        turns = [*turns, {"role": "user", "content": question}, {"role": "assistant", "content": "ba de"}]
        rows = [{"messages": turns}]
        found = tokens_run(model, lambda rows=rows: model.score(rows, ["ba de"]))
    assert 0 < found <= distinct_tokens(model, rows, ["ba de"]) - known + PROBE


def test_the_cache_keeps_to_its_bytes_and_serves_what_it_has_first(reading):
    model, slot_bytes = tiny_model(), 3 * 2 * 16 * 4
    roomy = model.score(reading, ["ba"] * len(reading))
    model.backend.engine = Engine(
        model.backbone, model.backend.stop_ids.tolist(), model.backend.layers, 900 * slot_bytes
    )
    runs = [tokens_run(model, lambda: model.score(reading, ["ba"] * len(reading)), cold=not i) for i in range(2)]
    assert model.score(reading, ["ba"] * len(reading)) == pytest.approx(roomy, rel=1e-4)
    assert distinct_tokens(model, reading, ["ba"] * len(reading)) - 900 < runs[1] < runs[0] - 500


def test_memory_is_linear_in_a_rows_length():
    backbone = tiny_backbone(max_position_embeddings=8192)

    def peak(length):
        engine = Engine(backbone, [1], [1])
        with torch.profiler.profile(profile_memory=True) as profiler:
            list(engine.run([Job(random.Random(0).choices(range(10, 300), k=length), [5])]))
        events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
        return max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))

    assert peak(8000) <= 12 * peak(800)


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_running_out_of_memory_in_the_middle_of_replies_loses_nothing(architecture, caplog):
    model, passes = tiny_model(architecture), []
    expected = model.sample(QUESTIONS, 2)

    def fail(*_):
        passes.append(None)
        if len(passes) in (4, 7):
            raise torch.OutOfMemoryError

    decoder_layers(model.backbone)[1].register_forward_pre_hook(fail)
    found = model.sample(QUESTIONS, 2, batch_size=12)
    assert "batch size of 3" in caplog.text
    for ours, theirs in zip(chain(*found), chain(*expected), strict=True):
        assert (ours.text, ours.likelihood) == (theirs.text, pytest.approx(theirs.likelihood, rel=1e-3))


def test_an_interrupted_pass_leaves_nothing_half_filled_in_the_cache():
    model = tiny_model()
    model.score(QUESTIONS[1], "ba")

    def interrupt(_, inputs):
        if inputs[0].shape[1] > PROBE:
            raise KeyboardInterrupt

    with model.backbone.model.layers[1].register_forward_pre_hook(interrupt), pytest.raises(KeyboardInterrupt):
        model.score(QUESTIONS[0], "ba")
    assert plain_likelihood(model) == likelihoods(model)


def test_a_run_that_goes_on_under_another_adapter_leaves_nothing_to_this_one():
    model = tiny_model()
    model.new_head(peft_config=paper_lora_config(init_lora_weights=False))
    # One row at a time, so that the second starts only once the adapter is off.
    rows = Table({"question": question} for question in QUESTIONS[:2])
    before = plain_likelihood(model)
    writing = model.backend.write(rows, model.scorer.task, Decoding(batch_size=1))
    assert next(writing)[0] == 1
    with model.backbone.disable_adapter():
        list(writing)
        assert plain_likelihood(model) != pytest.approx(before, abs=1e-2)
    assert likelihoods(model) == before


def test_a_batch_with_gradients_runs_what_its_rows_share_once(reading):
    model, rows = tiny_model(), reading[:12]
    batch = model.encode(rows, ["ba"] * 12)
    assert tokens_run(model, lambda: model(**batch), cold=True) == distinct_tokens(model, rows, ["ba"] * 12)


def scale_a_weight(model):
    model.backbone.model.layers[1].mlp.down_proj.weight.data *= 3


def scale_an_embedding(model):
    model.get_input_embeddings().weight.data[model.tokenizer.convert_tokens_to_ids("B")] *= -3


def steer(model):
    model.backbone.model.layers[0].mlp.register_forward_hook(lambda _, __, output: output + 1)


def scale_early_positions(model):
    model.backbone.transformer.wpe.weight.data[:20] *= -3


def drop_an_expert(model):
    model.backbone.model.layers[0].mlp.experts.down_proj.data[0] = 0


@pytest.mark.parametrize(
    ("architecture", "change"),
    [
        *(("llama", change) for change in (scale_a_weight, scale_an_embedding, steer)),
        ("gpt2", scale_early_positions),
        ("mixtral", drop_an_expert),
    ],
)
def test_the_cache_follows_changes_that_leave_no_trace(architecture, change):
    model = tiny_model()
    if architecture != "llama":
        experts = {"num_local_experts": 8} if architecture == "mixtral" else {}
        model = CalibratedCausalLM(tiny_backbone(architecture, **experts), model.tokenizer, model.prompt)
    before = likelihoods(model)
    change(model)
    assert plain_likelihood(model) == likelihoods(model)
    assert plain_likelihood(model) != before


def test_the_cache_follows_an_adapter_and_a_cast():
    model = tiny_model()
    model.new_head(peft_config=paper_lora_config(init_lora_weights=False))
    before = likelihoods(model)
    with model.backbone.disable_adapter():
        assert plain_likelihood(model) == likelihoods(model)
        assert plain_likelihood(model) != before
    model.backbone.double()
    assert plain_likelihood(model) == likelihoods(model)


def test_the_cache_follows_autocast():
    model = tiny_model()
    exact = model.score(QUESTIONS[0], "ba")
    for dtype in torch.bfloat16, torch.float16:
        with torch.autocast("cpu", dtype):
            assert model.score(QUESTIONS[0], "ba") == pytest.approx(exact, rel=0.5)
    assert model.score(QUESTIONS[0], "ba") == exact


@pytest.mark.parametrize("batch_size", [2, 5, 64])
def test_repeated_questions_get_their_own_answers(batch_size):
    model = tiny_model()
    once, repeated = model.answer(QUESTIONS), model.answer(QUESTIONS * 3, batch_size=batch_size)
    assert [answer.text for answer in repeated] == [answer.text for answer in once] * 3
    assert [answer.likelihood for answer in repeated] == pytest.approx([a.likelihood for a in once] * 3, rel=1e-3)


def test_samples_run_their_prompt_once_and_each_token_on_which_they_agree():
    model = scripted_model({":": {" ba": 0.5, " ku": 0.5}, " ba": " de"}, tiny_tokenizer())
    rows = [{"question": question} for question in QUESTIONS]
    found = tokens_run(model, lambda: model.sample(rows, 16, batch_size=40), cold=True)
    assert found == distinct_tokens(model, rows * 2, ["ba de"] * 6 + ["ku"] * 6) + PROBE


@pytest.mark.parametrize(
    ("changes", "options", "is_merged"),
    [({}, {}, True), ({"use_dora": True}, {}, False), ({}, {"dtype": "bfloat16"}, False)],
)
def test_commands_merge_a_lora_only_where_that_is_exact(tmp_path, backbone_folder, changes, options, is_merged):
    rows, lora = labelled_rows(20), paper_lora_config(init_lora_weights=False, **changes)
    trained = fit(rows, model=backbone_folder, out=tmp_path / "head", peft_config=lora, max_steps=1)
    opened = open_head(tmp_path / "head", options).model
    assert opened.backbone.get_decoder().layers[0].mlp.up_proj.merged == is_merged
    assert options or opened.score(rows) == pytest.approx(trained.score(rows), abs=1e-4)
    assert not open_head(trained).model.backbone.get_decoder().layers[0].mlp.up_proj.merged


def test_a_lora_is_not_merged_into_the_callers_backbone(tmp_path, backbone_folder):
    rows, lora = labelled_rows(20), paper_lora_config(init_lora_weights=False)
    fit(rows, model=backbone_folder, out=tmp_path / "head", peft_config=lora, max_steps=1)
    backbone = CalibratedCausalLM.from_pretrained(backbone_folder).backbone
    weight = backbone.model.layers[0].mlp.up_proj.weight
    before = weight.clone()
    score(rows, model=tmp_path / "head", model_options={"backbone": backbone})
    assert torch.equal(weight, before)


def test_a_lora_is_not_merged_into_tied_weights():
    model = tiny_model()
    first, second, _ = (layer.mlp.up_proj for layer in model.backbone.model.layers)
    second.weight = first.weight
    model.new_head(peft_config=paper_lora_config(init_lora_weights=False))
    before = likelihoods(model)
    merge_if_exact(model.backbone)
    assert plain_likelihood(model) == before
