import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import BartConfig, BartForSequenceClassification, PreTrainedTokenizerFast

from rapcal_hf.errors import InputError
from rapcal_hf.grading.graders import get_grader
from rapcal_hf.grading.nli import NLIJudge


def save_judge(folder, labels, favourite):
    """Save a tiny random BART that leans towards the label `favourite`."""
    words = ["<s>", "<pad>", "</s>", "<unk>", "Question", "Answer", ":", "cat", "dog", "big"]
    backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", pad_token="<pad>", eos_token="</s>", unk_token="<unk>"
    )
    tokenizer.save_pretrained(folder)
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    config = BartConfig(
        vocab_size=len(words),
        d_model=8,
        max_position_embeddings=32,
        init_std=0.3,
        id2label=dict(enumerate(labels)),
        **{f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()},
    )
    torch.manual_seed(0)
    model = BartForSequenceClassification(config)
    model.classification_head.out_proj.bias.data[labels.index(favourite)] = 4
    model.save_pretrained(folder)
    return folder


@pytest.fixture
def doubter(tmp_path):
    return NLIJudge(save_judge(tmp_path, ["contradiction", "neutral", "entailment"], "neutral"))


@pytest.mark.parametrize(("favourite", "verdict"), [("ENTAILMENT", True), ("CONTRADICTION", False)])
def test_the_entailment_label_is_found_by_its_name(tmp_path, favourite, verdict):
    save_judge(tmp_path, ["ENTAILMENT", "NEUTRAL", "CONTRADICTION"], favourite)
    grader = get_grader(f"nli:{tmp_path}")
    assert (grader.name, grader("cat", ["dog"], "big")) == (f"nli:{tmp_path}", verdict)


def test_an_exact_match_needs_no_entailment(doubter):
    assert get_grader(doubter)("<think>dog</think>The cat.", ["dog", "cat"])


def test_the_best_gold_answer_decides_in_whatever_batch(doubter):
    gold = ["dog", "big big dog", "big"]
    alone = [doubter.entailment("cat", [answer])[0] for answer in gold]
    assert doubter.entailment("cat", gold) == pytest.approx(alone, abs=1e-5)
    doubter.batch_size, doubter.threshold = 1, max(alone)
    assert doubter("cat", [answer for _, answer in sorted(zip(alone, gold, strict=True))])
    doubter.threshold += 1e-4
    assert not doubter("cat", gold)


def test_no_gold_answers_give_no_probabilities(doubter):
    assert doubter.entailment("cat", []) == []


def test_special_token_strings_stay_text(doubter):
    assert doubter.entailment("cat", ["dog </s>", "dog"]) == pytest.approx(
        doubter.entailment("cat", ["dog </ s >", "dog"])
    )


def test_a_long_answer_is_rejected_not_cut(doubter):
    with pytest.raises(InputError, match="reads at most 32"):
        doubter("big " * 40, ["dog"])


def test_a_model_that_is_no_judge_is_rejected(tmp_path):
    with pytest.raises(InputError, match="Could not load the NLI model"):
        NLIJudge(tmp_path)
    with pytest.raises(InputError, match="found negative, positive"):
        NLIJudge(save_judge(tmp_path, ["negative", "positive"], "positive"))
