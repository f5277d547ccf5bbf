"""A DeBERTa-v3 classifier's forward pass, for many short texts. It gives transformers' logits with less work.

Texts are packed without padding, the position embeddings are projected once instead of in every pass, only the
distances that occur are scored, and the last layer computes only the token that the classifier reads.
"""

from collections.abc import Sequence
from itertools import accumulate, chain

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import PreTrainedModel


def is_deberta_v3(model: PreTrainedModel) -> bool:
    """Whether the model has the layout that `PackedDeberta` assumes."""
    config = model.config.to_dict()
    expected = {"model_type": "deberta-v2", "share_att_key": True, "relative_attention": True, "type_vocab_size": 0}
    return (
        all(config.get(key) == value for key, value in expected.items())
        and set(config["pos_att_type"] or ()) == {"c2p", "p2c"}
        and not (config["position_biased_input"] or config.get("conv_kernel_size"))
    )


class PackedDeberta:
    """Runs `model` on the token ids of several texts, and returns a row of logits for each.

    With `bf16`, the layers' matrices are converted to bfloat16, in place. The states between layers stay in float32.
    """

    @torch.no_grad()
    def __init__(self, model: PreTrainedModel, bf16: bool = False) -> None:
        self._model, self._heads, self._bf16 = model, model.config.num_attention_heads, bf16
        encoder = model.deberta.encoder
        self._layers = list(encoder.layer)
        span = self._layers[0].attention.self.pos_ebd_size
        embeddings = encoder.get_rel_embedding()[: 2 * span]
        longest = torch.empty(model.config.max_position_embeddings, 1, device=model.device)
        self._buckets = (encoder.get_rel_pos(longest)[0] + span).clamp(0, 2 * span - 1)
        dtype = torch.bfloat16 if bf16 else torch.float32
        self._positions = [
            [self._by_head(project(embeddings)).to(dtype) for project in (attention.query_proj, attention.key_proj)]
            for attention in (layer.attention.self for layer in self._layers)
        ]
        for module in encoder.layer.modules():
            if isinstance(module, torch.nn.Linear):
                module.to(dtype)

    def __call__(self, texts: Sequence[Sequence[int]]) -> torch.Tensor:
        model, lengths = self._model, list(map(len, texts))
        states = model.deberta.embeddings(torch.tensor([*chain(*texts)], device=model.device)[:, None])[:, 0]
        with torch.autocast(model.device.type, torch.bfloat16, enabled=self._bf16):
            for number in range(len(self._layers) - 1):
                states = self._through(number, states, states, lengths, lengths)
            firsts = states[[0, *accumulate(lengths[:-1])]]
            firsts = self._through(-1, firsts, states, [1] * len(texts), lengths)
        return model.classifier(model.pooler(firsts[:, None]))

    def _through(
        self, number: int, own: torch.Tensor, states: torch.Tensor, kept: list[int], lengths: list[int]
    ) -> torch.Tensor:
        """The next states of `own`, which are the first `kept` of each text's `states`."""
        layer = self._layers[number]
        attention = layer.attention.self
        queries = attention.query_proj(own).split(kept)
        keys, values = attention.key_proj(states).split(lengths), attention.value_proj(states).split(lengths)
        mixed = [self._attend(number, *map(self._by_head, text)) for text in zip(queries, keys, values, strict=True)]
        own = layer.attention.output(torch.cat(mixed), own)
        return layer.output(layer.intermediate(own), own)

    def _attend(self, number: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        buckets = self._buckets[: query.shape[1], : key.shape[1]]
        low, high = int(buckets[0, -1]), int(buckets[-1, 0])
        position_query, position_key = (part[:, low : high + 1] for part in self._positions[number])
        index = (buckets - low).expand(self._heads, -1, -1)
        bias = (query @ position_key.mT).gather(2, index) + (position_query @ key.mT).gather(1, index)
        scale = (3 * query.shape[-1]) ** -0.5
        mixed = scaled_dot_product_attention(query[None], key[None], value[None], bias[None] * scale, scale=scale)
        return mixed[0].transpose(0, 1).flatten(1)

    def _by_head(self, states: torch.Tensor) -> torch.Tensor:
        return states.unflatten(-1, (self._heads, -1)).transpose(0, 1)
