"""A DeBERTa-v3 classifier's forward pass, for many short texts. It gives transformers' logits with less work.

Texts are packed end to end, the position embeddings are projected once instead of in every pass, only the
distances that occur are scored, and the last layer computes only the token that the classifier reads.
"""

from collections.abc import Sequence
from itertools import accumulate, chain

import torch
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import PreTrainedModel

# oneDNN keeps a kernel for each shape that it has seen, and those of all lengths would fill a gigabyte. So a batch's
# tokens, and those of one text in attention, are rounded up to multiples of these.
_ROWS, _KEYS = 32, 16


def is_deberta_v3(model: PreTrainedModel) -> bool:
    """Whether the model has the layout that `PackedDeberta` assumes."""
    config = model.config.to_dict()
    expected = {"model_type": "deberta-v2", "share_att_key": True, "relative_attention": True, "type_vocab_size": 0}
    return (
        all(config.get(key) == value for key, value in expected.items())
        and set(config["pos_att_type"] or ()) == {"c2p", "p2c"}
        and not (config["position_biased_input"] or config.get("conv_kernel_size"))
    )


def convert_weights(model: PreTrainedModel, dtype: torch.dtype) -> None:
    """Put the layers' matrices in `dtype`, and all else in float32, but for the table of words.

    That table is half of the model. Left as it is stored, only the rows that are used are read from the disk.
    """
    matrices = {module for module in model.deberta.encoder.layer.modules() if isinstance(module, torch.nn.Linear)}
    for module in model.modules():
        if not any(module.children()) and module is not model.get_input_embeddings():
            module.to(dtype if module in matrices else torch.float32)


class PackedDeberta:
    """Runs `model` on the token ids of several texts, and returns a row of logits for each.

    Where the layers' matrices are in bfloat16, the states between the layers still stay in float32.
    """

    @torch.no_grad()
    def __init__(self, model: PreTrainedModel) -> None:
        self._model, self._heads = model, model.config.num_attention_heads
        encoder = model.deberta.encoder
        self._layers = list(encoder.layer)
        self._bf16 = self._layers[0].output.dense.weight.dtype == torch.bfloat16
        span = self._layers[0].attention.self.pos_ebd_size
        embeddings = encoder.get_rel_embedding()[: 2 * span]
        longest = torch.empty(model.config.max_position_embeddings + _KEYS, 1, device=model.device)
        self._buckets = (encoder.get_rel_pos(longest)[0] + span).clamp(0, 2 * span - 1)
        with self._autocast():
            self._positions = [
                (self._by_head(attention.query_proj(embeddings)), self._by_head(attention.key_proj(embeddings)))
                for attention in (layer.attention.self for layer in self._layers)
            ]

    def __call__(self, texts: Sequence[Sequence[int]]) -> torch.Tensor:
        model, lengths = self._model, list(map(len, texts))
        ids = [*chain(*texts), *[0] * (-sum(lengths) % _ROWS)]
        words = model.get_input_embeddings()(torch.tensor(ids, device=model.device)).float()
        states = model.deberta.embeddings(inputs_embeds=words[:, None])[:, 0]
        with self._autocast():
            for number in range(len(self._layers) - 1):
                states = self._through(number, states, states, lengths, lengths)
            firsts = states[[0, *accumulate(lengths[:-1])]]
            firsts = self._through(-1, firsts, states, [1] * len(texts), lengths)
        return model.classifier(model.pooler(firsts[:, None]))

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self._model.device.type, torch.bfloat16, enabled=self._bf16)

    def _through(
        self, number: int, own: torch.Tensor, states: torch.Tensor, kept: list[int], lengths: list[int]
    ) -> torch.Tensor:
        """The next states of `own`, which are the first `kept` of each text's `states`."""
        layer = self._layers[number]
        attention = layer.attention.self
        *queries, padding = attention.query_proj(own).split([*kept, len(own) - sum(kept)])
        keys, values = (part[: sum(lengths)] for part in (attention.key_proj(states), attention.value_proj(states)))
        texts = zip(queries, keys.split(lengths), values.split(lengths), strict=True)
        mixed = [self._attend(number, *map(self._by_head, text)) for text in texts]
        own = layer.attention.output(torch.cat([*mixed, padding]), own)
        return layer.output(layer.intermediate(own), own)

    def _attend(self, number: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        asked, length = query.shape[1], key.shape[1]
        query, key, value = (pad(part, (0, 0, 0, -part.shape[1] % _KEYS)) for part in (query, key, value))
        buckets = self._buckets[: query.shape[1], : key.shape[1]]
        low, high = int(buckets[0, -1]), int(buckets[-1, 0])
        position_query, position_key = (part[:, low : high + 1] for part in self._positions[number])
        index = (buckets - low).expand(self._heads, -1, -1)
        bias = (query @ position_key.mT).gather(2, index) + (position_query @ key.mT).gather(1, index)
        bias[:, :, length:] = -torch.inf
        scale = (3 * query.shape[-1]) ** -0.5
        mixed = scaled_dot_product_attention(query[None], key[None], value[None], bias[None] * scale, scale=scale)
        return mixed[0, :, :asked].transpose(0, 1).flatten(1)

    def _by_head(self, states: torch.Tensor) -> torch.Tensor:
        return states.unflatten(-1, (self._heads, -1)).transpose(0, 1)
