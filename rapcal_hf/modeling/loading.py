"""Loading a backbone and its tokenizer with this package's defaults and messages."""

import json
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HFValidationError
from peft import PeftConfig, PeftModel, load_peft_weights
from safetensors import SafetensorError, safe_open
from transformers import (
    AutoModelForCausalLM,
    AutoModelForMultimodalLM,
    AutoTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.utils import CONFIG_NAME, GENERATION_CONFIG_NAME, find_adapter_config_file

from rapcal_hf.backends.architecture import Backbone
from rapcal_hf.backends.engine.precision import INT8, chosen_precision
from rapcal_hf.core.vocabulary import require_vocabulary
from rapcal_hf.errors import InputError, MissingExtraError, RapcalError
from rapcal_hf.heads.storage import ADAPTER_FILES, CONFIG_FILE, hub_options_in, unknown_model
from rapcal_hf.modeling.adapter_files import load_fine_tuning
from rapcal_hf.modeling.adapters import remove_layers
from rapcal_hf.modeling.size import out_of_memory_explained, require_room

_REMEDY = "Copy it again, or for a model from the Hub run `hf download --force-download` with its id."
# What a multimodal class calls its decoder. The same checkpoint's class for text alone has no such module.
_DECODER_NAMES = frozenset({"language_model", "text_model"})


def load_backbone(
    name: str | os.PathLike[str], adapted: Iterable[str] = (), learned: str | None = None, /, **options: object
) -> Backbone:
    """Load a language model from a folder or the Hub. A CPU's default is float32, or what a head has `learned` in.

    A fine-tuned LoRA comes as a `PeftModel` on its base model, so that a head can be saved with it.
    `adapted` names the tensors of an adapter that will be put on it, which fits only the class that it was made on.
    """
    name, options = os.path.expanduser(name), {key: value for key, value in options.items() if value is not None}
    on_accelerator = torch.accelerator.is_available() and options.get("device_map", "cpu") != "cpu"
    precision = chosen_precision(options.get("dtype", "auto"), on_accelerator, learned)
    backbone = _load_backbone(name, adapted, options | {"dtype": "float32" if precision == INT8 else precision})
    backbone.get_decoder().computes_in_int8 = precision == INT8
    return backbone


def _load_backbone(name: str, adapted: Iterable[str], options: Mapping[str, object]) -> Backbone:
    hub_options = hub_options_in(options)
    with _explained(name, options):
        adapter_file = find_adapter_config_file(name, **hub_options)
        tensors = {} if adapter_file is None else load_peft_weights(name, "cpu", **hub_options)
        multimodal = any(_DECODER_NAMES.intersection(key.split(".")) for key in (*adapted, *tensors))
        if adapter_file is None or _is_whole_model(name):
            backbone = _load_model(name, options, multimodal)
            if adapter_file is not None:  # transformers has added the adapter that lies beside the whole model.
                remove_layers(backbone, merge=True)
                backbone.name_or_path = backbone.config.name_or_path = name
            return backbone
        config = PeftConfig.from_peft_type(**json.loads(Path(adapter_file).read_bytes()))
        base_name, of_base = config.base_model_name_or_path, {**options, "revision": config.revision, "subfolder": ""}
        backbone = _load_model(base_name, of_base, multimodal)
        backbone.base_name, backbone.lora_location = base_name, (name, _location(name, options))
        return load_fine_tuning(backbone, config, tensors)


def _is_whole_model(folder: str) -> bool:
    """A head's config.json is only a marker."""
    return Path(folder, CONFIG_NAME).exists() and not Path(folder, CONFIG_FILE).exists()


def merged(tuned: PeftModel) -> PreTrainedModel:
    """Merge a LoRA from `load_backbone` into its base model, which takes its name. Earlier heads name theirs so."""
    remove_layers(backbone := tuned.get_base_model(), merge=True)
    backbone.name_or_path, backbone.hub_location = backbone.lora_location
    backbone.config.name_or_path = backbone.name_or_path
    return backbone


def _location(name: str, options: Mapping[str, object]) -> dict[str, object]:
    return {"revision": cached_commit(name, **options), "subfolder": options.get("subfolder") or None}


def hub_location(backbone: Backbone) -> dict[str, str | None]:
    """The `revision` (a commit) and the `subfolder` that a backbone was loaded from, as far as they are known."""
    default = {"revision": cached_commit(backbone.config.name_or_path), "subfolder": None}
    return getattr(backbone, "hub_location", default)


def tokenizer_for(backbone: Backbone, **options: object) -> PreTrainedTokenizerBase:
    """The backbone's own tokenizer. A fine-tuned LoRA that was saved without one uses its base model's."""
    if hasattr(backbone, "lora_location"):
        name, location = backbone.lora_location
        try:
            return _load_tokenizer(name, **options | location)
        except InputError:
            if any(_folder(name, options | location).glob("tokenizer*")):
                raise
        if backbone.config.name_or_path == name:  # It has been merged.
            return _load_tokenizer(backbone.base_name, **options | {"revision": None, "subfolder": None})
    return base_tokenizer(backbone, **options)


def base_tokenizer(backbone: Backbone, **options: object) -> PreTrainedTokenizerBase:
    """The tokenizer that lies with the backbone's weights."""
    return _load_tokenizer(backbone.config.name_or_path, **options | getattr(backbone, "hub_location", {}))


def _load_tokenizer(name: str, **options: object) -> PreTrainedTokenizerBase:
    if not name:
        raise InputError("This backbone has no name to load a tokenizer from. Pass one as `tokenizer=`.")
    with _explained(name, options):
        # Where mistral-common is installed, its own tokenizer would be chosen, which cannot render a prompt as text.
        tokenizer = AutoTokenizer.from_pretrained(
            name,
            mistral_format=False,
            trust_remote_code=options.get("trust_remote_code"),
            **hub_options_in(options),
        )
    return require_vocabulary(tokenizer, name)


def cached_commit(name: str, **options: object) -> str | None:
    """The commit of a Hub model that has been loaded before. It makes no request."""
    folder = _cached_folder(name, options)
    return None if folder is None else folder.parts[-1 - len(_subfolder(options).parts)]


def _load_model(name: str, options: Mapping[str, object], multimodal: bool) -> PreTrainedModel:
    # Many of today's language models come only with a vision or audio encoder, which text does not touch.
    preferred, other = AutoModelForCausalLM, AutoModelForMultimodalLM
    if multimodal:
        preferred, other = other, preferred
    require_room(name, options)
    with _explained(name, options):
        try:
            model, report = preferred.from_pretrained(name, output_loading_info=True, **options)
        except ValueError as error:
            if "Unrecognized configuration class" not in str(error):
                raise
            model, report = other.from_pretrained(name, output_loading_info=True, **options)
    # transformers continues without these two: with other stop tokens, and with random weights.
    _reject_damaged(name, _folder(name, options).glob(GENERATION_CONFIG_NAME))
    reads_text = {*model.get_decoder().parameters(), *(model.get_output_embeddings() or model).parameters()}
    missing = [
        key for key, weight in model.named_parameters() if key in report["missing_keys"] and weight in reads_text
    ]
    if missing:
        raise InputError(
            f"The model '{name}' lacks {len(missing)} weights of a {type(model).__name__}, such as {missing[0]}. "
            f"It is not a causal language model, or it is incomplete. {_REMEDY}"
        )
    model.hub_location = _location(name, options)
    return model


@contextmanager
def _explained(name: str, options: Mapping[str, object]) -> Iterator[None]:
    """Give the cause of a failure to load. Each library fails in its own way on a file that was cut short."""
    try:
        with out_of_memory_explained(name):
            yield
    except RapcalError:
        raise
    except ImportError as error:
        raise MissingExtraError(f"The model '{name}' needs another package. {str(error).strip()}") from error
    except Exception as error:
        _reject_damaged(name, _folder(name, options).glob("*"))
        if isinstance(error, OSError | ValueError):
            raise unknown_model(name, error) from error
        raise InputError(
            f"Could not load the model '{name}': {error!r}. Check the options given. If a file is damaged: {_REMEDY}"
        ) from error


def _reject_damaged(name: str, files: Iterable[Path]) -> None:
    for path in sorted(files):
        try:
            if path.suffix == ".json":
                json.loads(path.read_bytes())
            elif path.suffix == ".safetensors":
                safe_open(path, "pt")
            elif path.suffix == ".bin":
                zipfile.ZipFile(path).close()
        except (ValueError, SafetensorError, zipfile.BadZipFile) as error:
            raise InputError(f"The model '{name}' has a damaged file, {path} ({error}). {_REMEDY}") from error


def _subfolder(options: Mapping[str, object]) -> Path:
    return Path(hub_options_in(options).get("subfolder") or "")


def _folder(name: str, options: Mapping[str, object]) -> Path:
    """Where a model's files are, or would be, on this machine."""
    return _cached_folder(name, options) or name / _subfolder(options)


def _cached_folder(name: str, options: Mapping[str, object]) -> Path | None:
    if not name or Path(name).is_dir():
        return None
    hub = hub_options_in(options)
    for file in (CONFIG_NAME, ADAPTER_FILES[0]):
        path = (_subfolder(options) / file).as_posix()
        with suppress(HFValidationError):  # A folder that has gone since.
            cached = try_to_load_from_cache(name, path, hub.get("cache_dir"), hub.get("revision"))
            if isinstance(cached, str):
                return Path(cached).parent
    return None
