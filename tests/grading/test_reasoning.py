import pytest

from rapcal_hf.core.reasoning import (
    REASONING_TAGS,
    closing_tag,
    final_answer,
    final_answer_span,
    has_reasoning,
    opens_reasoning,
)

ANALYSIS = "<|channel|>analysis<|message|>Lyon?<|end|><|start|>assistant"


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (" Paris\n", "Paris"),
        ("<think>Lyon?</think>\n\nParis", "Paris"),
        ("the template opened this</think>Paris", "Paris"),
        ("<think>a</think>Lyon<think>b</think> Paris", "Paris"),
        ("<think>cut off at Paris", ""),
        ("Paris <think>or", "Paris"),
        ("[THINK]Lyon?[/THINK]Paris", "Paris"),
        ("<|begin_of_thought|>Lyon?<|end_of_thought|><|begin_of_solution|>Paris<|end_of_solution|>", "Paris"),
        ("<thinking>Lyon?</thinking>\n<answer>\nParis\n</answer>", "Paris"),
        ("<|channel>thought\nLyon?\n<channel|>Paris", "Paris"),
        (f"{ANALYSIS}<|channel|>final<|message|>Paris<|return|>", "Paris"),
        (f"{ANALYSIS}<|channel|>final <|constrain|>json<|message|>[1]", "[1]"),
        ("<|channel|>final<|message|>Paris", "Paris"),
        (ANALYSIS, ""),
        ("analysisWe need the capital.assistantfinalParis", "Paris"),
        ("analysisWe need the capital", ""),
    ],
)
def test_final_answer(text, answer):
    assert final_answer(text) == text[slice(*final_answer_span(text))] == answer


@pytest.mark.parametrize(
    "text", ["analysis", "analysis of variance", "analysisId", "I think> so", "<answer>4</answer>", "a <|end|> b"]
)
def test_a_plain_answer_is_left_whole(text):
    assert (final_answer(text), has_reasoning(text), opens_reasoning(text), closing_tag(text)) == (
        text,
        False,
        False,
        None,
    )


@pytest.mark.parametrize("opening", REASONING_TAGS)
def test_the_closing_tag_ends_the_reasoning(opening):
    closing = closing_tag(f"Assistant: {opening}\n")
    assert opens_reasoning(f"\n{opening}Lyon?")
    assert has_reasoning(f"Lyon?{closing}")
    assert (final_answer(f"{opening}Lyon?"), final_answer(f"{opening}Lyon?{closing} Paris")) == ("", "Paris")
