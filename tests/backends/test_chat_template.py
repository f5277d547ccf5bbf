"""Prompts through the chat templates of today's models, as trl ships them."""

import pytest

from rapcal_hf.backends.prompts import Prompter
from rapcal_hf.core.prompt_config import PromptConfig, UnopenedPromptConfig
from rapcal_hf.core.reasoning import closing_tag
from rapcal_hf.errors import InputError
from tests.support.tiny import CHAT_TEMPLATE, TRL_TEMPLATES, tiny_tokenizer, trl_template

ROW = {"question": "fi?"}


def prompter(name, kind=PromptConfig, **settings):
    return Prompter(tiny_tokenizer(trl_template(name)), kind(**settings))


def with_tool(arguments):
    call = {"type": "function", "function": {"name": "look", "arguments": arguments}}
    turns = [{"role": "assistant", "content": None, "tool_calls": [call]}, {"role": "tool", "content": "de"}]
    return {"messages": [{"role": "user", "content": "ba?", "tool_calls": None}, *turns]}


def test_every_template_shows_the_whole_prompt_and_leaves_no_thought_open():
    tokenizer, config = tiny_tokenizer(), PromptConfig("@instruction@", [("@asked@", "@said@", "@passage@")])
    paths = [path for path in TRL_TEMPLATES.glob("*.jinja") if not path.stem.endswith("_training")]
    assert len(paths) > 100
    for path in paths:
        tokenizer.chat_template = path.read_text()
        text = Prompter(tokenizer, config).render({"question": "@question@"})
        assert all(text.count(f"@{part}@") == 1 for part in ("instruction", "asked", "said", "passage", "question"))
        assert text.endswith("Answer:"), path.stem
        assert closing_tag(text.removesuffix("Answer:")) is None, path.stem


@pytest.mark.parametrize(
    ("name", "opening", "unopened"),
    [
        ("gptoss", "<|start|>assistant<|channel|>final<|message|>", "<|start|>assistant"),
        ("muse_spark", "<|start|>assistant to=user<|message|>", "<|start|>assistant"),
        ("inkling", "<|message_model|><|content_text|>", "<|message_model|>"),
        ("glm5_3", "<think></think>", "<think>\n</think>\n\n"),
        ("glm4moe", "<think></think>\n", "<think></think>"),
        ("mistral", "[/INST] ", "[/INST]"),
        ("qwen3_thinking_2507", "<think>\n\n</think>\n\n", None),
        ("deepseek_r1_distill", "<think>\n\n</think>\n\n", None),
        ("gemma4_v6", "<|channel>thought\n<channel|>", None),
        ("qwen3_instruct_2507_v2", "fi?<|im_end|>\n<|im_start|>assistant\n", None),
        ("llama3_2", "assistant<|end_header_id|>\n\n", None),
    ],
)
def test_the_reply_is_opened_as_the_template_does(name, opening, unopened):
    assert prompter(name).render(ROW).endswith(opening + "Answer:")
    assert prompter(name, UnopenedPromptConfig).render(ROW).endswith((unopened or opening) + "Answer:")
    # A space belongs to the first token of the reply.
    assert prompter(name).render({"messages": [{"role": "user", "content": "fi?"}]}).endswith(opening.rstrip(" "))


def test_a_thought_is_closed_whatever_its_tag():
    tokenizer = tiny_tokenizer(CHAT_TEMPLATE.replace("assistant\n", "assistant\n[THINK]"))
    assert Prompter(tokenizer, PromptConfig()).render(ROW).endswith("[THINK]\n[/THINK]\n\nAnswer:")


def test_a_channel_ends_as_the_last_reply_or_as_an_example_does():
    tokenizer = tiny_tokenizer(trl_template("gptoss"))
    tokenizer.add_tokens(["<|return|>"], special_tokens=True)
    ends = Prompter(tokenizer, PromptConfig()).turn_end_ids
    assert set(tokenizer.convert_ids_to_tokens(list(ends))) == {"<|return|>", "<|end|>"}


@pytest.mark.parametrize("name", ["qwen3_coder", "deepseekv3", "llama3_1", "gptoss", "glm4moe"])
def test_a_tool_s_arguments_read_the_same_as_text_or_as_an_object(name):
    prompts = prompter(name)
    text = prompts.render(with_tool('{"city": "Łódź"}'))
    assert "Łódź" in text
    assert text == prompts.render(with_tool({"city": "Łódź"}))


def test_an_escaped_special_token_in_a_tool_s_arguments_stays_text():
    prompts = prompter("qwen3_coder")
    (ids,) = prompts.tokenise([prompts.render_hidden(with_tool('{"city": "\\u003c|end|>"}'))])
    assert "<|end|>" in prompts.tokenizer.decode(ids)
    assert prompts.tokenizer.eos_token_id not in ids


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [("qwen3_coder", '{"city": ', "as a JSON object"), ("deepseekv3", 3, "rejects"), ("gemma", {}, "must alternate")],
)
def test_a_tool_call_that_a_template_cannot_show_is_refused(name, arguments, message):
    with pytest.raises(InputError, match=message):
        prompter(name).render(with_tool(arguments))


def test_a_template_that_leaves_tool_calls_out_gets_a_warning(caplog):
    prompter("smollm2").render(with_tool({}))
    assert "does not show tool calls" in caplog.text


@pytest.mark.parametrize(
    ("template", "cause"), [("{% for m in messages", "end of"), ("{{ 1 + 'a' }}", "operand"), ("Hello", "leaves out")]
)
def test_an_unusable_template_is_refused_with_the_way_around_it(template, cause):
    with pytest.raises(InputError, match=f"{cause}.*--no-chat-template"):
        Prompter(tiny_tokenizer(template), PromptConfig())
    assert not Prompter(tiny_tokenizer(template), PromptConfig(use_chat_template=False)).chat
