"""Reading given answers in one pass, packed where the backbone allows it and padded where not."""

import logging
from collections.abc import Sequence

import torch
from torch.nn.utils.rnn import pad_sequence

from rapcal_hf.backends.architecture import decoder_layers, text_config
from rapcal_hf.backends.engine.packing import KeyValueStore, Packed, PackingError, packed_inputs, shared_prefix
from rapcal_hf.backends.engine.taps import Taps
from rapcal_hf.heads.readings import Readings, describe_distributions

logger = logging.getLogger(__name__)
Tokens = Sequence[list[int]]


def read_packed(
    taps: Taps,
    prompts: Tokens,
    answers: Tokens,
    stop_ids: torch.Tensor,
    prefix: Sequence[int] | None = None,
    store: KeyValueStore | None = None,
) -> Readings:
    """Read a batch. Calls that share a `prefix` and a `store` run the prefix only once between them."""
    prefix = shared_prefix(prompts) if prefix is None else prefix
    rows = [prompt[len(prefix) :] + answer for prompt, answer in zip(prompts, answers, strict=True)]
    packed = Packed(store or KeyValueStore(), prefix, rows)
    with packed_inputs(taps.backbone, packed) as inputs:
        return _read(taps, inputs, packed.row_ends, answers, stop_ids)


def read_padded(taps: Taps, prompts: Tokens, answers: Tokens, stop_ids: torch.Tensor) -> Readings:
    """Read a batch with the backbone's own attention. Right padding is exact for any causal model."""
    rows = [torch.tensor(prompt + answer) for prompt, answer in zip(prompts, answers, strict=True)]
    input_ids = pad_sequence(rows, batch_first=True)
    lengths, width = torch.tensor([len(row) for row in rows]), input_ids.shape[1]
    inputs = {"input_ids": input_ids, "attention_mask": (torch.arange(width) < lengths[:, None]).long()}
    return _read(taps, inputs, torch.arange(len(rows)) * width + lengths, answers, stop_ids)


def _read(taps: Taps, inputs: dict, ends: torch.Tensor, answers: Tokens, stop_ids: torch.Tensor) -> Readings:
    lengths = [len(answer) for answer in answers]
    count = torch.tensor(lengths)
    rows, positions = (torch.arange(max(lengths) + 1) <= count[:, None]).nonzero().unbind(1)
    logits, states = taps((ends - count - 1)[rows] + positions, **inputs)
    # No token follows the answer: the 0 only keeps the shape, and nothing reads its probability.
    chosen = torch.tensor([token for answer in answers for token in (*answer, 0)])
    tokens, _ = describe_distributions(logits, stop_ids, chosen)
    return Readings.from_positions(lengths, rows, positions, tokens, states)


@torch.no_grad()
def packing_is_exact(taps: Taps) -> bool:
    """Whether packing gives this backbone's own results: by its config, and then by a small trial."""
    backbone, config = taps.backbone, text_config(taps.backbone)
    kinds = set(getattr(config, "layer_types", None) or ())
    if not backbone._supports_attention_backend or kinds - {"full_attention", "sliding_attention"}:
        return False
    prompts, answers = [[5, 6, 7, 8, 9], [5, 6, 10], [5, 6, 11, 12]], [[13], [14, 15], []]
    whole, stop_ids = Taps(backbone, [config.num_hidden_layers]), torch.tensor([0])
    packed = Packed(KeyValueStore(), [5, 6], [p[2:] + a for p, a in zip(prompts, answers, strict=True)])
    try:
        with packed_inputs(backbone, packed) as inputs:
            found = _read(whole, inputs, packed.row_ends, answers, stop_ids).states
    except (PackingError, TypeError, ValueError, KeyError, AttributeError) as error:
        logger.debug("No packed attention for this backbone: %s", error)
        return False
    # The trial is shorter than any window, so check instead that the layers announce theirs.
    has_window = "sliding_attention" in kinds if kinds else bool(getattr(config, "sliding_window", None))
    if len(packed.windows_seen) != len(decoder_layers(backbone)) or has_window != any(packed.windows_seen):
        return False
    expected = read_padded(whole, prompts, answers, stop_ids).states
    exact = backbone.dtype == torch.float32 and not torch.is_autocast_enabled(expected.device.type)
    return bool((found - expected).norm() <= (1e-4 if exact else 5e-2) * expected.norm())
