"""The keys of version 1, computed from today's objects, so that work which is stored under them is found.

They held whole objects. The fields that those had are spelled out here, and no result of this file may change.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, cast

from rapcal_hf.core.keys import digest_of

if TYPE_CHECKING:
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
        suffix = " top_probs" if api.name == "top_probs" else ""
        return f"({api.base_url!r}, {api.model!r}, {_prompt(api.prompt)}, {fields!r}){suffix}"
    return backend.digest()


def reader_key(scorer: "HeadScorer") -> str:
    key = digest_of(_config(scorer.head.config, _READER))
    if hasattr(scorer.model, "backbone"):
        model = cast("CalibratedCausalLM", scorer.model)
        key = digest_of([key, str(model.backbone.dtype)], model.adapter_tensors())
    return digest_of([key, backend_key(scorer.backend)])


def scorer_key(scorer: "Scorer") -> str:
    if not hasattr(scorer, "reader_digest"):
        return scorer.digest()
    head = (own := cast("HeadScorer", scorer)).head
    about = [_config(head.config, _HEAD), sorted(head.record.seen)]
    return digest_of([reader_key(own), digest_of(about, head.state_dict())])


def _prompt(prompt: "PromptConfig") -> str:
    name = "UnopenedPromptConfig" if type(prompt).__name__ == "UnopenedPromptConfig" else "PromptConfig"
    return f"{name}({', '.join(f'{field}={getattr(prompt, field)!r}' for field in _PROMPT)})"


def _config(config: "HeadConfig", fields: Iterable[str]) -> dict[str, object]:
    values = asdict(config)
    if prompt := values["prompt"]:
        values["prompt"] = {field: prompt[field] for field in _PROMPT}
    if backbone := values["backbone"]:
        backbone.pop("settings", None)
        backbone.pop("precision", None)
        backbone["weights"] = {name: v for name, v in backbone["weights"].items() if name.startswith(_SAMPLED_PARTS)}
    return {"format_version": 3, **{field: values[field] for field in fields}}
