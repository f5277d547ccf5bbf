"""An adapter in PEFT's two files: saving one beside a head, and loading it strictly."""

import copy
import json
import re
from pathlib import Path
from typing import TypeAlias

import torch
from peft import PeftConfig, PeftModel, get_peft_model_state_dict, set_peft_model_state_dict
from safetensors.torch import save_file
from transformers import PreTrainedConfig, PreTrainedModel

from rapcal_hf.backends.architecture import Backbone, text_config
from rapcal_hf.core.keys import digest_of
from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.heads.head import Tensors
from rapcal_hf.heads.storage import ADAPTER_FILES, read_tensors, require_intact
from rapcal_hf.modeling import adapters
from rapcal_hf.modeling.sharing import weight_sharing_copy

# The names of an adapter's config and weights.
Files: TypeAlias = tuple[str, str]
# With its tensors, these decide what an adapter computes.
_SCALING = ("peft_type", "lora_alpha", "alpha_pattern", "use_rslora")


def adapter_tensors(backbone: PeftModel, name: str, state_dict: Tensors | None = None) -> dict[str, torch.Tensor]:
    """An adapter's tensors under the names that they have in its file."""
    tensors = get_peft_model_state_dict(backbone, state_dict, adapter_name=name, save_embedding_layers=False)
    adapters.require_in_memory(tensors)
    return tensors


def adapter_digest(backbone: PeftModel, name: str, state_dict: Tensors | None = None) -> str:
    """Sixteen characters that change whenever the adapter's effect does. Fingerprints hold them: never redefine it."""
    scalings = [getattr(layer, "scaling", None) for layer in adapters.tuner_layers(backbone)]
    own = [float(scaling[name]) for scaling in scalings if isinstance(scaling, dict) and name in scaling]
    tensors = adapter_tensors(backbone, name, state_dict)
    # Rounded, so that a model in bfloat16 gives the same.
    return digest_of(own, {key: tensors[key].bfloat16() for key in sorted(tensors)})[:16]


def save_adapter(
    backbone: PeftModel, name: str, folder: Path, files: Files, state_dict: Tensors | None, **about: object
) -> None:
    """Write both files at the top of `folder`, whatever the adapter is called. Resized embeddings are included."""
    config = copy.deepcopy(backbone.peft_config[name])
    vars(config).update(inference_mode=True, **about)
    config.save_pretrained(str(folder))
    (folder / ADAPTER_FILES[0]).rename(folder / files[0])
    tensors = adapter_tensors(backbone, name, state_dict)
    if _is_resized(backbone):
        tensors |= {key: (state_dict or {}).get(key, weight) for key, weight in _embeddings(backbone).items()}
    # Copies, since tied embeddings would share their memory.
    copies = {key: tensor.detach().cpu().contiguous().clone() for key, tensor in tensors.items()}
    save_file(copies, folder / files[1], metadata={"format": "pt"})


def read_adapter_config(path: Path) -> PeftConfig:
    """The config of a head's adapter."""
    try:
        config = PeftConfig.from_peft_type(**json.loads(path.read_bytes()))
        adapters.require_readable(config)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise HeadError(f"Could not read {path}: {error}. Copy or download the head again.") from error
    # The backbone is checked by its weights. PEFT would warn of any other spelling of its name.
    config.base_model_name_or_path = config.revision = None
    return config


def load_adapter_weights(backbone: PeftModel, name: str, folder: Path) -> None:
    """Load in place, and strictly: PEFT only warns of a missing tensor and keeps its random one."""
    own, saved = adapter_tensors(backbone, name), read_tensors(folder / ADAPTER_FILES[1], verify=False)
    embeddings = {key: weight for key, weight in _embeddings(backbone).items() if key in saved}
    tensors = read_tensors(folder / ADAPTER_FILES[1], embeddings | own)
    set_peft_model_state_dict(backbone, {key: tensors[key] for key in own}, adapter_name=name)


def is_same_adapter(backbone: PeftModel, name: str, folder: Path, files: Files) -> bool:
    """Whether the adapter `name` is the one in `folder`, possibly in another floating-point type."""
    config, saved = read_adapter_config(folder / files[0]), read_tensors(folder / files[1])
    own = adapter_tensors(backbone, name)
    return (
        all(getattr(config, key, None) == getattr(backbone.peft_config[name], key, None) for key in _SCALING)
        and saved.keys() - _embeddings(backbone).keys() <= own.keys() <= saved.keys()
        and all(_are_equal(own[key].cpu(), saved[key]) for key in own)
    )


def with_fine_tuning(
    backbone: PreTrainedModel, folder: Path, files: Files, *, always: bool, is_shared: bool
) -> Backbone:
    """Attach a head's adapter as part of the backbone, if it cannot be switched off or if `always` is set.

    A backbone that `is_shared` with the caller stays as it is.
    """
    config, tensors = read_adapter_config(folder / files[0]), read_tensors(folder / files[1], verify=False)
    if not (always or adapters.rewriting_setting(config) or _new_vocabulary_size(backbone, tensors)):
        return backbone
    require_intact(folder / files[1])
    if is_shared:
        is_rewritten = adapters.rewriting_setting(config) or _embedding_sizes(backbone, tensors)
        backbone = weight_sharing_copy(backbone, backbone.parameters() if is_rewritten else ())
    try:
        return load_fine_tuning(backbone, config, tensors)
    except InputError as error:
        raise HeadError(f"{folder / files[0]} does not fit this model: {error}") from error


def load_fine_tuning(backbone: PreTrainedModel, config: PeftConfig, tensors: Tensors) -> PeftModel:
    """Put a saved adapter on a model that was loaded for it alone. It may have changed the vocabulary's size."""
    adapters.require_readable(config)
    # The random initialisation is overwritten immediately, and must not move the caller's generator.
    with torch.random.fork_rng(devices=[]):
        if size := _new_vocabulary_size(backbone, tensors):
            # PEFT does not always save the output layer's new rows. They start as the mean of the others.
            backbone.resize_token_embeddings(size, mean_resizing=True)
        config.base_model_name_or_path = backbone.config.name_or_path
        try:
            tuned = adapters.attach(backbone, config, "default")
            missing = set_peft_model_state_dict(tuned, dict(tensors)).missing_keys
        except (RuntimeError, IndexError) as error:
            raise InputError(
                f"The LoRA does not fit its base model {backbone.config.name_or_path}: {error}"
            ) from error
    if missing := [key for key in missing if tuned.base_model.prefix in key and key in dict(tuned.named_parameters())]:
        raise InputError(f"The LoRA on {backbone.config.name_or_path} lacks the tensor {missing[0]}.")
    return tuned


def _new_vocabulary_size(backbone: PreTrainedModel, tensors: Tensors) -> int | None:
    """The number of embeddings among an adapter's tensors, if the backbone has another."""
    return max(_embedding_sizes(backbone, tensors) - {text_config(backbone).vocab_size}, default=None)


def _embedding_sizes(backbone: PreTrainedModel, tensors: Tensors) -> set[int]:
    embedding = next(name for name, module in backbone.named_modules() if module is backbone.get_input_embeddings())
    is_embedding = re.compile(rf"\.{re.escape(embedding)}\.(\w+\.)*weight$")
    return {len(tensor) for key, tensor in tensors.items() if is_embedding.search(key)}


def _is_resized(backbone: PeftModel) -> bool:
    """Whether the vocabulary has another size than in the files that the backbone was loaded from."""
    try:
        stored, _ = PreTrainedConfig.get_config_dict(backbone.config.name_or_path, local_files_only=True)
    except OSError:
        return False
    size = text_config(backbone).vocab_size
    return (stored.get("text_config") or stored).get("vocab_size", size) != size


def _embeddings(backbone: PeftModel) -> dict[str, torch.Tensor]:
    """The backbone's own input and output embeddings, without any adapter's part of them."""
    layers = (backbone.get_input_embeddings(), backbone.get_output_embeddings())
    weights = {weight for layer in layers for weight in layer.parameters()}
    return {
        key: weight
        for key, weight in backbone.named_parameters()
        if weight in weights and backbone.peft_config.keys().isdisjoint(key.split("."))
    }


def _are_equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    coarser = min(first.dtype, second.dtype, key=lambda dtype: dtype.itemsize)
    return torch.equal(first.to(coarser), second.to(coarser))
