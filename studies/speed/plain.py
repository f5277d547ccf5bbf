"""Reading answers as anyone would with transformers alone: padded, and with the logits of every position."""

from collections.abc import Sequence

import torch

from rapcal_hf import CalibratedCausalLM
from rapcal_hf.backends.architecture import input_device
from rapcal_hf.core.trace import LOG_FLOOR, STOP
from rapcal_hf.data import Row
from rapcal_hf.modeling.padding import pad_rows
from rapcal_hf.readers.tokens import Readings

BATCH_SIZE = 16


@torch.inference_mode()
def forward(model: CalibratedCausalLM, rows: Sequence[Row], texts: Sequence[str]) -> None:
    """One pass over each batch."""
    for start in range(0, len(rows), BATCH_SIZE):
        ids, mask, _ = _padded(model, rows[start : start + BATCH_SIZE], texts[start : start + BATCH_SIZE])
        model.backbone(input_ids=ids, attention_mask=mask, use_cache=False).logits[0, 0, 0].item()  # Waits for a GPU.


def confidence_and_nll(
    model: CalibratedCausalLM, asked: Sequence[Row], texts: Sequence[str]
) -> tuple[torch.Tensor, torch.Tensor]:
    """What `model(**model.encode(asked, texts))` gives."""
    ids, mask, in_answer = _padded(model, asked, texts)
    output = model.backbone(input_ids=ids, attention_mask=mask, output_hidden_states=True, use_cache=False)
    lengths = in_answer.sum(1)
    rows, steps = (torch.arange(int(lengths.max()) + 1, device=ids.device) <= lengths[:, None]).nonzero().unbind(1)
    at = (mask.sum(1) - lengths - 1)[rows] + steps
    log_probs = output.logits[rows, at].float().log_softmax(-1)
    statistics = (
        log_probs.gather(1, ids.roll(-1, 1)[rows, at, None])[:, 0],
        torch.distributions.Categorical(logits=log_probs).entropy(),
        log_probs.topk(2).values[:, 1],
        log_probs[:, model.backend.stop_ids].logsumexp(-1),
    )
    states = torch.stack([output.hidden_states[layer][rows, at].float() for layer in model.head.config.layers], 1)
    readings = Readings.from_positions(
        lengths.tolist(), rows, steps, torch.stack(statistics, 1).clamp(min=LOG_FLOOR), states
    )
    ended = lengths < model.prompt.max_new_tokens
    nll = -readings.log_likelihood * (lengths > 0) - readings.after_answer[:, STOP] * ended
    return model.head(model.head.features(readings, model.head.text_statistics(asked, texts))).confidence, nll


def _padded(model: CalibratedCausalLM, rows: Sequence[Row], texts: Sequence[str]) -> list[torch.Tensor]:
    batch = pad_rows(*model.backend.encode(rows, texts))
    return [batch[name].to(input_device(model.backbone)) for name in ("input_ids", "attention_mask", "answer_mask")]
