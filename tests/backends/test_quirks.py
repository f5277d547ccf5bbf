"""The oddities of real checkpoints, each on both decoding paths and both styles of tokenizer."""

import math
import re

import pytest
import torch

from rapcal_hf import CalibratedCausalLM, PromptConfig
from rapcal_hf.backends.backend import Decoding
from rapcal_hf.core.trace import STOP
from rapcal_hf.errors import RapcalError
from rapcal_hf.tasks import Span, Task
from tests.support.scripted import TOKENIZERS, read, record_passes, scripted_model, streamed, token_id, write
from tests.support.tiny import CHAT_TEMPLATE, SHORT_PROMPT, questions, tiny_backbone, tiny_model, tiny_tokenizer

BA_DE = {":": {" ba": 0.8, " ku": 0.2}, " ba": {" de": 0.5, " fi": 0.3, "<|end|>": 0.2}}
ASKED = ["fi?", "a much longer question than the first?"]


@pytest.fixture(params=[("bytes", True), ("sentencepiece", True), ("sentencepiece", False)], ids=str)
def saying(request):
    style, packs = request.param

    def make(script, added=(), special=(), tokens=None, chat_template=CHAT_TEMPLATE, **settings):
        tokenizer = TOKENIZERS[style](chat_template, **(tokens or {}))
        tokenizer.add_tokens(list(added))
        tokenizer.add_tokens(list(special), special_tokens=True)
        return scripted_model(script, tokenizer, packs=packs, **settings)

    return make


def check(model, text, likelihood, flags=()):
    for answer in model.answer(ASKED):
        assert (answer.text, answer.flags) == (text, flags)
        assert answer.likelihood == pytest.approx(likelihood, rel=1e-4, abs=0)
        assert model.score("fi?", text) == pytest.approx(answer.confidence, rel=1e-4, abs=0)
    pieces, trace = streamed(model, "fi?")
    assert "".join(pieces) == trace.text == text
    assert trace.likelihood == pytest.approx(likelihood, rel=1e-4, abs=0)


@pytest.mark.parametrize("tokens", [{}, {"pad_token": "<|end|>"}], ids=["no pad token", "pad is EOS"])
def test_the_pad_token_plays_no_part(saying, tokens):
    model = saying(BA_DE, tokens=tokens)
    check(model, "ba de", 0.4)
    # The prompt holds the EOS of each earlier turn, which a mask made from the pad id would hide.
    batch = model.encode(ASKED, ["ba", "ba de"])
    assert batch["attention_mask"][batch["input_ids"] == 1].tolist() == [1] * 4


def test_any_of_several_eos_ids_ends_the_answer(saying):
    check(saying({**BA_DE, " de": "<|bos|>", "<|bos|>": " ku"}, eos=[1, 2]), "ba de", 0.4)


def test_the_end_of_a_turn_ends_the_answer_though_it_is_no_eos(saying):
    template = CHAT_TEMPLATE.replace("<|end|>", "<|eot|>")
    model = saying({**BA_DE, " de": "<|eot|>", "<|eot|>": " ku"}, special=["<|eot|>"], chat_template=template)
    check(model, "ba de", 0.4)


def test_the_stop_feature_sums_over_every_stop_token(saying):
    stops = {"<|end|>": 0.1, "<|bos|>": 0.15, "\n": 0.4, ")\n": 0.05}
    model = saying({":": " ba", " ba": {**stops, " de": 0.3}}, added=[")\n"], eos=[1, 2])
    for (trace,) in (write(model, ["fi?"]), read(model, ["fi?"], ["ba"])):
        assert trace.statistics[-1, STOP] == pytest.approx(math.log(0.7), abs=1e-4)


def test_a_stop_token_keeps_its_text_before_the_line_break(saying):
    model = saying({":": " ba", " ba": {")\n": 0.75, ")": 0.25}}, added=[")\n"])
    check(model, "ba)", 0.25)


def test_an_answer_may_have_several_lines(saying):
    script = {":": " ba", " ba": {"\n": 0.6, " ku": 0.4}, "\n": "de"}
    check(saying(script), "ba", 1.0)
    check(saying(script, stop_at_newline=False), "ba\nde", 0.6)


@pytest.mark.parametrize(
    "settings",
    [
        {"do_sample": True, "temperature": 50.0, "top_k": 2, "num_return_sequences": 2},
        {"repetition_penalty": 9.0, "no_repeat_ngram_size": 1},
        {"encoder_repetition_penalty": 0.1, "encoder_no_repeat_ngram_size": 1},
        {"min_new_tokens": 4, "num_beams": 2, "suppress_tokens": [1], "max_time": 1e-9},
    ],
    ids=["sampling", "repeats", "repeats of the prompt", "lengths"],
)
def test_the_generation_config_does_not_change_the_answer(saying, settings):
    model = saying({":": {" ba": 0.6, " ku": 0.4}, " ba": {" de": 0.6, " go": 0.4}}, instruction="Say ba de.")
    vars(model.backbone.generation_config).update(settings)
    check(model, "ba de", 0.36)


def test_an_empty_answer_is_flagged_and_has_finite_features(saying):
    model = saying({})
    check(model, "", 1e-12, ("empty",))
    output = model(**model.encode(ASKED, ["", "ba"]))
    assert output.confidence.isfinite().all()
    assert output.answer_nll[0].item() == pytest.approx(0, abs=1e-6)


def test_only_an_answer_that_was_cut_off_is_flagged(saying):
    check(saying(BA_DE, max_new_tokens=1), "ba", 0.8, ("truncated",))
    check(saying(BA_DE, max_new_tokens=2), "ba de", 0.4)
    assert saying(BA_DE).answer("fi?", max_new_tokens=1).text == "ba"


THINKING = {
    ":": {"<think>": 0.75, " ba": 0.25},
    "<think>": "\n",
    "\n": " ku",
    " ku": "</think>",
    "</think>": " ba",
    " ba": {" de": 0.8, " fi": 0.2},
}
TAGS = ["<think>", "</think>"]


@pytest.mark.parametrize("kind", ["added", "special"])
def test_only_the_final_answer_of_a_thought_is_kept_and_pooled(saying, kind):
    model = saying(THINKING, **{kind: TAGS})
    check(model, "ba de", 0.25 * 0.8)
    (plain,) = read(model, ["fi?"], ["ba de"])
    for (trace,) in (write(model, ["fi?"]), read(model, ["fi?"], ["<think>ku\n</think> ba de"])):
        assert len(trace.token_probs) == 2
        torch.testing.assert_close(trace.states, plain.states)


def test_a_thought_whose_tag_ends_in_a_stop_token_is_finished(saying):
    script = {**THINKING, ":": {"<think": 0.75, " ba": 0.25}, "<think": ">\n", ">\n": " ku"}
    del script["<think>"]
    check(saying(script, added=["<think", ">\n", "</think>"]), "ba de", 0.2)


def test_a_thought_that_never_ends_is_an_empty_answer(saying):
    model = saying({**THINKING, " ku": " ku"}, added=TAGS, max_thinking_tokens=3)
    check(model, "", 1e-12, ("empty", "truncated"))


def test_the_answer_after_a_thought_has_the_usual_limits(saying):
    settings = {"added": TAGS, "max_thinking_tokens": 8}
    check(saying({**THINKING, " de": " de"}, max_new_tokens=3, **settings), "ba de de", 0.2, ("truncated",))
    # It goes on after the line break until the budget is spent, but the answer itself was whole.
    script = {**THINKING, " de": ".\n", ".\n": ".\n"}
    answer = saying(script, **{**settings, "added": [*TAGS, ".\n"]}).answer("fi?")
    assert (answer.text, answer.flags) == ("ba de.", ())


def test_the_tags_of_other_models_are_thoughts_too(saying):
    script = {":": {"[": 0.75, " ba": 0.25}, "[": "THINK]", "THINK]": "\n", "\n": "[/THINK]", "[/THINK]": " ba"}
    check(saying(script, added=["THINK]", "[/THINK]"]), "ba", 0.25)


def test_thoughts_are_batched(saying):
    model = saying({**THINKING, " ku": " ku"}, added=TAGS, max_thinking_tokens=30)
    passes = record_passes(model)
    model.answer(["ba?", "de?", "fi?", "go?"])
    assert len(passes) < 45


def test_a_stream_comes_word_by_word_and_holds_back_half_a_character(saying):
    model = saying({":": " ba", " ba": b"\xc3", b"\xc3": b"\xa9", b"\xa9": " de"})
    pieces, trace = streamed(model, "fi?")
    assert (pieces, trace.text) == (["ba", "é", " de"], "baé de")


def test_a_stream_ends_with_what_it_showed_if_a_stray_tag_takes_that_back(saying):
    model = saying({":": " ku", " ku": "</think>", "</think>": " ba"}, added=TAGS)
    pieces, trace = streamed(model, "fi?")
    assert (pieces, trace.text, trace.flags) == (["ku"], "ku", ("truncated",))
    assert model.answer("fi?").text == "ba"


def test_closing_a_stream_cancels_its_work_and_no_other(saying):
    model = saying({":": " ba", " ba": " de", " de": " fi", " fi": " go"})
    first, second = (model.backend.stream({"question": q}, model.scorer.task, Decoding()) for q in ASKED)
    assert (next(first), next(second)) == ("ba", "ba")
    first.close()
    assert len(model.backend.engine) == 1
    assert "".join(second) == " de fi go"


def test_a_constraint_steers_its_own_row_and_leaves_the_statistics_alone(saying):
    model = saying(BA_DE)

    class Avoiding(Task):
        def constraint(self, row, tokenizer):
            if row["question"] == "fi?":
                allowed = torch.arange(len(tokenizer)) != token_id(tokenizer, " de")
                return lambda reply: allowed if reply else None

    steered, free = write(model, ASKED, task=Avoiding())
    assert (steered.text, free.text) == ("ba fi", "ba de")
    torch.testing.assert_close(steered.statistics, read(model, ["fi?"], ["ba fi"])[0].statistics)
    assert steered.token_probs == pytest.approx([0.8, 0.3], rel=1e-4)


def test_a_constraint_that_allows_nothing_is_an_error(saying):
    class Impossible(Task):
        def constraint(self, row, tokenizer):
            return lambda reply: torch.zeros(3, dtype=torch.bool)

    with pytest.raises(RapcalError, match="allows no token"):
        write(saying(BA_DE), ASKED, task=Impossible())


def test_the_probabilities_of_chosen_next_tokens(saying):
    model = saying(BA_DE)
    ids = [token_id(model.tokenizer, word) for word in (" ku", " ba")]
    found = model.backend.next_token_log_probs([{"question": question} for question in ASKED], ids)
    assert found.tolist() == [pytest.approx([math.log(0.2), math.log(0.8)], abs=1e-4)] * 2


def test_each_span_has_the_mean_state_of_its_own_tokens(saying):
    class Words(Task):
        def spans(self, row, reply):
            return [Span.of(reply, *word.span()) for word in re.finditer(r"\w+", reply)]

    model = saying(BA_DE)
    (trace,) = write(model, ["fi?"], task=Words())
    # In a scripted model a state depends on its token alone.
    alone = [own.states[0] for own in read(model, ["fi?", "fi?"], ["ba", "de"])]
    torch.testing.assert_close(list(trace.states), alone)
    assert not (alone[0] == alone[1]).all()


@pytest.mark.parametrize("cast", ["before", "after"])
def test_a_bfloat16_backbone_has_a_float32_head(cast):
    rows, predictions = questions(6), ["ba"] * 6
    full = tiny_model()
    half = tiny_model().to(torch.bfloat16)
    if cast == "before":
        half = CalibratedCausalLM(tiny_backbone().bfloat16(), tiny_tokenizer(), PromptConfig(**SHORT_PROMPT))
    assert half.backbone.dtype == torch.bfloat16
    assert {tensor.dtype for tensor in half.head.state_dict().values()} == {torch.float32}
    found, expected = (torch.tensor(model.score(rows, predictions)) for model in (half, full))
    torch.testing.assert_close(found.log(), expected.log(), atol=0.5, rtol=0)
    assert not found.equal(found.bfloat16().float())
