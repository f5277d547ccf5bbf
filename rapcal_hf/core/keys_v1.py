"""The keys of version 1, computed from today's objects, so that work which is stored under them is found.

They held whole objects. The fields that those had are spelled out here, and no result of this file may change.
"""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    import torch

    from rapcal_hf.backends.api import ApiBackend
    from rapcal_hf.backends.backend import Backend
    from rapcal_hf.backends.local import LocalBackend
    from rapcal_hf.core.prompt_config import PromptConfig
    from rapcal_hf.core.scorer import Scorer
    from rapcal_hf.heads.config import HeadConfig
    from rapcal_hf.modeling.model import CalibratedCausalLM
    from rapcal_hf.scoring.head import HeadScorer

_PROMPT = (
    *("instruction", "examples", "template", "use_chat_template"),
    *("max_new_tokens", "stop_at_newline", "max_thinking_tokens"),
)
_READER = (
    *("kind", "reads", "statistics", "text_statistics", "trace_statistics", "layer", "poolings", "state_width"),
    *("backbone", "prompt", "has_adapter", "task", "task_settings"),
)
_HEAD = (*_READER, "shift", "temperature", "hidden_width", "grader", "training", "options", "fallback_directions")
_SAMPLED_PARTS = ("embeddings.", "first.", "last.")


def backend_key(backend: "Backend") -> str:
    if type(backend).__name__ == "LocalBackend":
        local = cast("LocalBackend", backend)
        return f"({_prompt(local.prompt)}, {local.layers!r})"
    if type(backend).__name__ == "ApiBackend":
        api = cast("ApiBackend", backend)
        fields = json.dumps(api.extra_body, sort_keys=True)
        rivals = " top_probs" if api.name == "top_probs" else ""
        return f"({api.base_url!r}, {api.model!r}, {_prompt(api.prompt)}, {fields!r}){rivals}"
    return backend.digest()


def reader_key(scorer: "HeadScorer") -> str:
    key = _digest(_config(scorer.head.config, _READER))
    if hasattr(scorer.model, "backbone"):
        model = cast("CalibratedCausalLM", scorer.model)
        key = _digest([key, str(model.backbone.dtype)], model.adapter_tensors().values())
    return _digest([key, backend_key(scorer.backend)])


def scorer_key(scorer: "Scorer") -> str:
    if not hasattr(scorer, "reader_digest"):
        return scorer.digest()
    head = (own := cast("HeadScorer", scorer)).head
    about = [_config(head.config, _HEAD), sorted(head.record.seen)]
    return _digest([reader_key(own), _digest(about, head.state_dict().values())])


def _prompt(prompt: "PromptConfig") -> str:
    name = "UnopenedPromptConfig" if type(prompt).__name__ == "UnopenedPromptConfig" else "PromptConfig"
    return f"{name}({', '.join(f'{field}={getattr(prompt, field)!r}' for field in _PROMPT)})"


def _config(config: "HeadConfig", fields: Iterable[str]) -> dict[str, object]:
    values = asdict(config)
    if prompt := values["prompt"]:
        values["prompt"] = {field: prompt[field] for field in _PROMPT}
    if backbone := values["backbone"]:
        backbone.pop("settings", None)
        backbone["weights"] = {name: v for name, v in backbone["weights"].items() if name.startswith(_SAMPLED_PARTS)}
    return {"format_version": 3, **{field: values[field] for field in fields}}


def _digest(about: object, tensors: Iterable["torch.Tensor"] = ()) -> str:
    digest = hashlib.sha256(json.dumps(about, sort_keys=True).encode())
    for tensor in tensors:
        digest.update(tensor.detach().float().cpu().numpy().tobytes())
    return digest.hexdigest()
