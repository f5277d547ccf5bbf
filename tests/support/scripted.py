"""A real Llama that says what a test tells it to, and tokenizers in the style of SentencePiece."""

import math
import string

import torch
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from rapcal_hf import CalibratedCausalLM, PromptConfig
from rapcal_hf.backends.backend import Decoding
from rapcal_hf.data import Table
from tests.support.tiny import CHAT_TEMPLATE, WORDS, tiny_tokenizer


def sentencepiece_tokenizer(chat_template=CHAT_TEMPLATE, *, legacy=False, rstrip=False, **tokens):
    """As Llama 2's: a text starts with "▁", unknown characters become bytes, and merges cross spaces.

    With `legacy` a "▁" also follows each special token, and with `rstrip` they swallow spaces, as Phi-3's do.
    """
    special = ["<|start|>", "<|end|>", "<|bos|>"]
    merges = [*map(tuple, WORDS), *(("▁", word) for word in WORDS), (":", "▁tu")]
    pieces = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), "▁", ":", *string.ascii_lowercase]
    vocabulary = {piece: index for index, piece in enumerate(pieces + ["".join(pair) for pair in merges])}
    backend = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    if legacy:
        backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    backend.decoder = decoders.Sequence(steps)
    backend.add_special_tokens([AddedToken(name, rstrip=rstrip, normalized=False) for name in special])
    backend.post_processor = processors.TemplateProcessing(single="<|bos|> $A", special_tokens=[("<|bos|>", 2)])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<|bos|>", eos_token="<|end|>", **tokens)
    tokenizer.chat_template = chat_template
    return tokenizer


TOKENIZERS = {"bytes": tiny_tokenizer, "sentencepiece": sentencepiece_tokenizer}


def token_id(tokenizer, text):
    """The id of the one token that stands for `text`, or for a single byte, in either style."""
    vocabulary = tokenizer.get_vocab()
    if isinstance(text, bytes):
        return vocabulary.get(f"<0x{text.hex().upper()}>") or vocabulary[text.decode("latin-1")]
    spellings = (
        text,
        text.replace(" ", "Ġ").replace("\n", "Ċ"),
        text.replace(" ", "▁"),
        f"<0x{text.encode().hex().upper()}>",
    )
    return next(vocabulary[name] for name in spellings if name in vocabulary)


def scripted_model(script, tokenizer, *, packs=True, eos=1, positions=256, **prompt):
    """A model whose next token depends only on the last one.

    `script` maps a token's text to the next one's, or to a dictionary of their probabilities. After any other
    token comes "<|end|>". The default prompt ends with ":".
    """
    size = len(tokenizer)
    width = size + -size % 4
    sizes = {"vocab_size": size, "hidden_size": width, "intermediate_size": 4, "head_dim": 4}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": positions}
    backbone = LlamaForCausalLM(LlamaConfig(**sizes, rms_norm_eps=0.0, bos_token_id=2, eos_token_id=eos))
    logits = torch.full((size, size), -40.0)
    logits[1] = 0.0
    for last, following in script.items():
        logits[:, token_id(tokenizer, last)] = -40.0
        for text, probability in (following if isinstance(following, dict) else {following: 1.0}).items():
            logits[token_id(tokenizer, text), token_id(tokenizer, last)] = math.log(probability)
    with torch.no_grad():
        backbone.model.embed_tokens.weight.copy_(torch.eye(size, width))
        backbone.model.layers[0].self_attn.o_proj.weight.zero_()
        backbone.model.layers[0].mlp.down_proj.weight.zero_()
        backbone.lm_head.weight.copy_(logits @ torch.eye(size, width) / math.sqrt(width))
    settings = {"instruction": "Be brief.", "examples": (), "max_new_tokens": 4, **prompt}
    model = CalibratedCausalLM(backbone, tokenizer, PromptConfig(**settings))
    model.engine.packs = packs
    return model


def record_passes(model):
    """A list that gets the tokens of each pass of the backbone from now on."""
    passes = []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, given: passes.append(given[0].flatten().tolist()))
    return passes


def write(model, questions, task=None, **decoding):
    """The traces of the model's replies, in order."""
    rows = Table({"question": question} for question in questions)
    traces = dict(model.backend.write(rows, task or model.scorer.task, Decoding(**decoding)))
    return [traces[index] for index in range(len(rows))]


def read(model, questions, predictions):
    """The traces of given replies."""
    rows = Table({"question": q, "prediction": p} for q, p in zip(questions, predictions, strict=True))
    return model.backend.read(rows, model.scorer.task)


def streamed(model, question, **decoding):
    """The pieces of a streamed reply, and its trace."""
    stream, pieces = model.backend.stream({"question": question}, model.scorer.task, Decoding(**decoding)), []
    while True:
        try:
            pieces.append(next(stream))
        except StopIteration as end:
            return pieces, end.value
