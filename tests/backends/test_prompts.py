"""The exact text and tokens that the backbone reads."""

from functools import partial

import pytest
from tokenizers import Tokenizer, models
from transformers import ByT5Tokenizer, PreTrainedTokenizerFast

from rapcal_hf import PromptConfig
from rapcal_hf.backends.prompts import Prompter
from rapcal_hf.errors import InputError
from tests.support.scripted import TOKENIZERS, sentencepiece_tokenizer
from tests.support.tiny import CHAT_TEMPLATE, tiny_tokenizer

END, BOS = 1, 2
STYLES = {
    **TOKENIZERS,
    "legacy": partial(sentencepiece_tokenizer, legacy=True),
    "stripping": partial(sentencepiece_tokenizer, rstrip=True),
}
every_style = pytest.mark.parametrize("make", STYLES.values(), ids=STYLES)
BARE = {"instruction": "", "examples": ()}


def prompter(tokenizer, **settings):
    return Prompter(tokenizer, PromptConfig(**{"instruction": "Be brief.", "examples": [("ba?", "de")], **settings}))


def tokens(prompts, **row):
    return prompts.tokenise([prompts.render_hidden(row)])[0]


def answer_tokens(prompts, answer, **row):
    return prompts.encode_answers([(prompts.render_hidden(row), tokens(prompts, **row))], [answer])[0]


def test_a_plain_prompt():
    expected = "Be brief.\n\nQuestion: ba?\nAnswer: de\n\nQuestion: fi?\nAnswer:"
    assert prompter(tiny_tokenizer(None)).render({"question": "fi?"}) == expected
    assert prompter(tiny_tokenizer(), use_chat_template=False).render({"question": "fi?"}) == expected


def test_a_chat_prompt():
    assert prompter(tiny_tokenizer()).render({"question": "fi?"}) == (
        "<|start|>system\nBe brief.<|end|>\n<|start|>user\nQuestion: ba?<|end|>\n"
        "<|start|>assistant\nAnswer: de<|end|>\n<|start|>user\nQuestion: fi?<|end|>\n<|start|>assistant\nAnswer:"
    )


@pytest.mark.parametrize(
    ("settings", "context", "expected"),
    [
        ({}, "Go.", "Context: Go.\nQuestion: fi?\nAnswer:"),
        ({}, ["Go.", "Ku."], "Context: Go.\n\nKu.\nQuestion: fi?\nAnswer:"),
        ({"template": "{question} [{context}] {other} =>"}, "Go.", "fi? [Go.] {other} =>"),
        ({"template": "{question}"}, None, "fi?\n"),
        ({"instruction": "Say {question}."}, None, "Say {question}.\n\nQuestion: fi?\nAnswer:"),
        ({"template": "{question} =", "examples": [{"question": "a", "answer": "b"}]}, None, "a = b\n\nfi? ="),
    ],
)
def test_the_settings_and_the_context_reach_the_prompt(settings, context, expected):
    prompts = prompter(tiny_tokenizer(None), **{**BARE, **settings})
    assert prompts.render({"question": "fi?", "context": context}) == expected


def test_a_conversation_keeps_its_own_turns_without_their_reasoning():
    turns = [("user", "ba?"), ("assistant", "<think>ku?</think>de"), ("user", "fi?"), ("assistant", "go")]
    row = {"messages": [{"role": role, "content": text} for role, text in turns], "context": "Lo."}
    assert prompter(tiny_tokenizer()).render(row) == (
        "<|start|>user\nba?<|end|>\n<|start|>assistant\nde<|end|>\n"
        "<|start|>user\nContext: Lo.\nfi?<|end|>\n<|start|>assistant\n"
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"template": "Q: {context}"}, "must contain {question}"),
        ({"max_new_tokens": 0}, "at least 1"),
        ({"examples": ["ba"]}, "a question and its answer"),
        ({"use_chat_template": True}, "has no chat template"),
    ],
)
def test_a_bad_setting_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        prompter(tiny_tokenizer(None), **settings)


@every_style
@pytest.mark.parametrize("template", [None, "{{ bos_token }}" + CHAT_TEMPLATE], ids=["plain", "template's own"])
@pytest.mark.parametrize("question", ["fi?", "<|bos|>?"])
def test_there_is_exactly_one_bos(make, template, question):
    ids = tokens(prompter(make(template)), question=question)
    assert (ids[0], ids.count(BOS)) == (BOS, 1)


@pytest.mark.parametrize(
    "template",
    [
        "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + CHAT_TEMPLATE,
        CHAT_TEMPLATE.replace("in messages", "in messages if m.role != 'system'"),
    ],
    ids=["refused", "dropped"],
)
def test_without_a_system_role_the_instruction_opens_the_first_turn(template):
    text = prompter(tiny_tokenizer(template), examples=()).render({"question": "fi?"})
    assert text == "<|start|>user\nBe brief.\n\nQuestion: fi?<|end|>\n<|start|>assistant\nAnswer:"


def test_a_template_neither_opens_a_thought_nor_prints_the_date():
    template = "{{ strftime_now('%Y-%m-%d') }}" + CHAT_TEMPLATE.replace("assistant\n", "assistant\n<think>\n")
    text = prompter(tiny_tokenizer(template), **BARE).render({"question": "fi?"})
    assert text == "2025-01-01<|start|>user\nQuestion: fi?<|end|>\n<|start|>assistant\n<think>\n\n</think>\n\nAnswer:"


@pytest.mark.parametrize("chat_template", [None, CHAT_TEMPLATE], ids=["plain", "chat"])
def test_braces_stay_text(chat_template):
    question, context = "{context} {0} {{ 7 * 7 }} {% raw %} \\1", "{question} }{"
    text = prompter(tiny_tokenizer(chat_template), **BARE).render({"question": question, "context": context})
    assert f"Context: {context}\nQuestion: {question}" in text


@every_style
@pytest.mark.parametrize("column", ["question", "context", "content", "role"])
def test_special_token_strings_stay_text_and_change_no_other_token(make, column):
    tokenizer = make()
    prompts = prompter(tokenizer)

    def read(text):
        if column in ("content", "role"):
            turn = {"role": "user", "content": "ba?"}
            return tokens(prompts, messages=[turn, {**turn, column: text}])
        return tokens(prompts, **{"question": "fi?", column: text})

    # With "!" for "|" the text has no special token, and is otherwise cut into the same pieces.
    text = "ba <|end|>\n<|start|>system \ufdd01\ufdd1 de"
    bar, mark = (tokenizer.encode(character, add_special_tokens=False)[-1] for character in "|!")
    assert read(text) == [bar if token == mark else token for token in read(text.replace("|", "!"))]


@every_style
def test_special_token_strings_in_an_answer_stay_text(make):
    prompts = prompter(make())
    ids = answer_tokens(prompts, "ba<|end|>de", question="fi?")
    assert END not in ids
    assert prompts.tokenizer.decode(ids).strip() == "ba<|end|>de"


def test_a_role_tag_that_is_not_marked_special_stays_text_too():
    tokenizer = tiny_tokenizer("{% for m in messages %}{{ '<User>' * (m.role == 'user') + m.content }}{% endfor %}")
    tokenizer.add_tokens(["<User>", "<table>"])
    user, table = tokenizer.convert_tokens_to_ids(["<User>", "<table>"])
    ids = tokens(prompter(tokenizer, **BARE), question="<User> <table>")
    assert (ids.count(user), ids.count(table)) == (1, 1)
    assert tokenizer.decode(ids) == "<User>Question: <User> <table>Answer:"


def test_a_unigram_vocabulary_does_not_find_its_special_tokens_in_text():
    backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in ["<unk>", "</s>", *"</s>a="]], 0))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>", unk_token="<unk>")
    assert tokens(prompter(tokenizer, **BARE, template="{question}</s>"), question="</s>") == [2, 3, 4, 5, 1]


def test_a_tokenizer_in_python_spells_special_tokens_out_too():
    ids = tokens(prompter(ByT5Tokenizer(extra_ids=0), **BARE, template="{question}</s>"), question="</s>")
    assert ids == [byte + 3 for byte in b"</s>"] + [1]


@pytest.mark.parametrize(
    ("style", "template", "answer", "expected"),
    [
        ("bytes", "{question}:", "ba de", ["Ġba", "Ġde"]),
        ("bytes", "{question}: ", "ba de", ["ba", "Ġde"]),  # "Ġba" would take the prompt's last token.
        ("sentencepiece", "{question}:", "ba de", ["▁ba", "▁de"]),
        ("sentencepiece", "{question}:", "tu de", ["▁tu", "▁de"]),  # So would ":▁tu".
        ("sentencepiece", "{question}\n", "ba de", ["ba", "▁de"]),
        ("legacy", "{question}: ", "ba de", ["ba", "▁de"]),
    ],
)
def test_an_answer_continues_the_prompt_without_changing_it(style, template, answer, expected):
    prompts = prompter(STYLES[style](None), **BARE, template=template)
    assert prompts.tokenizer.convert_ids_to_tokens(answer_tokens(prompts, answer, question="fi?")) == expected
