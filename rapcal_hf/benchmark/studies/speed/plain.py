"""The same work as anyone would write it with transformers alone."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from rapcal_hf.backends.architecture import input_device
from rapcal_hf.backends.engine.decoding import NEUTRAL_GENERATION
from rapcal_hf.heads.readings import STOP, Readings, describe_distributions
from rapcal_hf.modeling.model import CalibratedCausalLM, pad_rows

BATCH_SIZE = 16


def generate(model: CalibratedCausalLM, prompts: Sequence[str]) -> list[str]:
    """Greedy answers from `generate`, left-padded, with the model's own stop tokens and limit."""
    stops, device, texts = model.engine.stop_ids.tolist(), input_device(model.backbone), []
    for batch in _token_batches(model, prompts):
        padded = pad_rows(batch, [[]] * len(batch), "left")
        output = model.backbone.generate(
            **{name: padded[name].to(device) for name in ("input_ids", "attention_mask")},
            max_new_tokens=model.prompt.max_new_tokens,
            eos_token_id=stops,
            pad_token_id=stops[0],
            **NEUTRAL_GENERATION,
        )
        new = output[:, padded["input_ids"].shape[1] :]
        texts += model.tokenizer.batch_decode(new, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    return [text.partition("\n")[0].strip() for text in texts]


@torch.inference_mode()
def forward(model: CalibratedCausalLM, texts: Sequence[str]) -> None:
    """One pass over each right-padded batch."""
    device = input_device(model.backbone)
    for batch in _token_batches(model, texts):
        padded = pad_rows(batch, [[]] * len(batch))
        inputs = {name: padded[name].to(device) for name in ("input_ids", "attention_mask")}
        model.backbone(**inputs, use_cache=False).logits[0, 0, 0].item()  # Waits for the device.


def encode(model: CalibratedCausalLM, questions: Sequence[str], answers: Sequence[str]) -> dict[str, Any]:
    """`model.encode`, padded on the right whatever the tokenizer prefers."""
    rows = [{"question": question} for question in questions]
    from_text = model.head.text_statistics(rows, answers)
    return {**pad_rows(*model.engine.encode(rows, answers)), "text_statistics": from_text}


def confidence_and_nll(model: CalibratedCausalLM, batch: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """What `model(**batch)` gives, from the logits and states of every position of a batch from `encode`."""
    ids, mask, in_answer = (
        batch[name].to(input_device(model.backbone)) for name in ("input_ids", "attention_mask", "answer_mask")
    )
    output = model.backbone(input_ids=ids, attention_mask=mask, output_hidden_states=True, use_cache=False)
    lengths = in_answer.sum(1)
    rows, steps = (torch.arange(int(lengths.max()) + 1, device=ids.device) <= lengths[:, None]).nonzero().unbind(1)
    at = (mask.sum(1) - lengths - 1)[rows] + steps
    columns, _ = describe_distributions(output.logits[rows, at], model.engine.stop_ids, ids.roll(-1, 1)[rows, at])
    states = torch.stack([output.hidden_states[layer][rows, at].float() for layer in model.head.config.layers], 1)
    readings = Readings.from_positions(lengths.tolist(), rows, steps, columns, states)
    ended = lengths < model.prompt.max_new_tokens
    nll = -readings.log_likelihood * (lengths > 0) - readings.after_answer[:, STOP] * ended
    return model.head(model.head.features(readings, batch["text_statistics"])).confidence, nll


def _token_batches(model: CalibratedCausalLM, texts: Sequence[str]) -> Iterator[list[list[int]]]:
    for start in range(0, len(texts), BATCH_SIZE):
        yield model.engine.prompter.tokenise(list(texts[start : start + BATCH_SIZE]))
