"""A saved head that belongs with a backbone: writing and reading it, and loading that backbone."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Self, cast

import torch
from peft import PeftModel
from transformers import AddedToken, PreTrainedTokenizerBase

from rapcal_hf.backends.architecture import Backbone
from rapcal_hf.core.prompt_config import PromptConfig
from rapcal_hf.errors import HeadError
from rapcal_hf.heads.head import CalibrationHead, Tensors
from rapcal_hf.heads.storage import CONFIG_FILE, adapters_of, carries_fine_tuning, read_tensors
from rapcal_hf.modeling import identity, loading
from rapcal_hf.modeling.adapter_files import is_same_adapter, save_adapter, with_fine_tuning
from rapcal_hf.modeling.adapters import tuner_layers
from rapcal_hf.modeling.identity import BackboneDescription, OtherBackboneError


def part_of(state_dict: Tensors | None, prefix: str) -> dict[str, torch.Tensor] | None:
    """The tensors of one module, if there are any."""
    items = (state_dict or {}).items()
    return {key.removeprefix(prefix): value for key, value in items if key.startswith(prefix)} or None


def write_head(
    folder: Path, head: CalibrationHead, backbone: Backbone, adapters: list[str], gathered: Tensors | None, prefix: str
) -> None:
    """Write a head with its `adapters`. A sharded model's weights come `gathered`, the head's under `prefix`."""
    recorded, carried = head.config.backbone or {}, adapters_of(head.config)
    about = {"base_model_name_or_path": recorded["name"], "revision": recorded["revision"]}
    # An earlier head names its fine-tuning, and carries only its own adapter.
    for adapter, files in zip(adapters[-len(carried) :], carried, strict=False):
        save_adapter(backbone, adapter, folder, files, part_of(gathered, "backbone."), **about)
    head.write_files(folder, part_of(gathered, prefix))


@dataclass(frozen=True)
class SavedHead:
    """A head as it was read from `folder`.

    Attributes:
        name: What the user called it, for messages.
        recorded: Its description of its backbone. It is the dictionary in the head's config, not a copy.
    """

    name: str
    folder: Path
    head: CalibrationHead
    prompt: PromptConfig
    recorded: BackboneDescription

    @classmethod
    def read(cls, folder: Path, name: object) -> Self:
        """Read the head in `folder`, rejecting one that has no backbone."""
        head = CalibrationHead.from_pretrained(folder)
        recorded, prompt = head.config.backbone, head.config.prompt
        if recorded is None:
            ways = f'check(reply, context=..., model="{name}") or ' if head.has_only_readers else ""
            raise HeadError(
                f"The head {name} reads `{head.config.reads}` and has no backbone. Use it with {ways}`rapcal score`, "
                "or load it with CalibrationHead.from_pretrained."
            )
        required = (key for key in BackboneDescription.__annotations__ if key in BackboneDescription.__required_keys__)
        missing = [f"backbone.{key}" for key in required if key not in recorded]
        if missing or prompt is None:
            lacks = ", ".join([*missing, "prompt"] if prompt is None else missing)
            raise HeadError(f"{folder / CONFIG_FILE} lacks {lacks}. Copy or download the head again.")
        head.name_or_path = str(name)
        return cls(str(name), folder, head, prompt, cast(BackboneDescription, recorded))

    def load_backbone(self, given: str | os.PathLike[str] | Backbone | None, **options: object) -> Backbone:
        """The `given` backbone, or else the one from where it was in training, with the head's fine-tuning."""
        if given is None:
            given = self.recorded["name"]
            if not given or (self.recorded["is_local"] and not Path(given).is_dir()):
                raise HeadError(
                    f"The head {self.name} was trained on a local backbone ({given or self.recorded['model_type']}) "
                    "that is not here. Give its path with --backbone (in Python, backbone=)."
                )
            options.update(revision=self.recorded["revision"], subfolder=self.recorded["subfolder"])
        backbone, carried, is_tuned = given, adapters_of(self.head.config), carries_fine_tuning(self.head.config)
        if isinstance(backbone, str | os.PathLike):
            adapted = (key for _, weights in carried for key in read_tensors(self.folder / weights, verify=False))
            backbone = loading.load_backbone(backbone, list(adapted), self.recorded.get("precision"), **options)
            if isinstance(backbone, PeftModel) and not (is_tuned or self._holds(backbone, "default")):
                return loading.merged(backbone)
        if not carried or tuner_layers(backbone):
            return backbone
        return with_fine_tuning(backbone, self.folder, carried[0], always=is_tuned, is_shared=backbone is given)

    def load_tokenizer(self, backbone: Backbone, **options: object) -> PreTrainedTokenizerBase:
        """The backbone's tokenizer, as a fine-tuning left it."""
        tokenizer = loading.tokenizer_for(backbone, **options)
        for token in self.recorded.get("added_tokens", ()):
            tokenizer.add_tokens(AddedToken(**{key: value for key, value in token.items() if key != "id"}))
        for name in identity.TOKENIZER_SETTINGS:
            if name in (settings := self.recorded.get("tokenizer_settings", {})):
                setattr(tokenizer, name, settings[name])
        return tokenizer

    def check(self, backbone: Backbone, tokenizer: PreTrainedTokenizerBase, fine_tuning: str | None) -> bool:
        """Raise `HeadError` unless the head was trained on this backbone, and note in its config where that is.

        `fine_tuning` names the adapter that the backbone came with. Returns whether the head has one to add.
        """
        config, recorded = self.head.config, self.recorded
        is_held, is_stacked = bool(fine_tuning and self._holds(backbone, fine_tuning)), "is_stacked" in recorded
        if not is_held and (is_stacked or (fine_tuning and carries_fine_tuning(config))):
            raise OtherBackboneError(
                f"The head {self.name} was trained with another adapter than this backbone has. It carries that "
                "one, and loads without --backbone (in Python, backbone=)."
            )
        config.prompt = identity.learned_prompt(recorded, tokenizer, self.prompt, self.name)
        found = identity.describe_backbone(backbone, tokenizer, config.prompt)
        if as_merged := fine_tuning and not is_held:
            found["weights"] = identity.merged_weights(recorded, backbone, self.name)
        identity.check_backbone(recorded, found, tokenizer, self.name)
        if recorded["is_local"] and found["name"] and not as_merged:
            recorded["name"], recorded["is_local"] = found["name"], found["is_local"]
            recorded["revision"], recorded["subfolder"] = found["revision"], found["subfolder"]
        return is_stacked or (config.has_adapter and not is_held)

    def add_remedy(self, error: OtherBackboneError, given: object) -> None:
        """Name the command that trains the head again for the backbone that was `given`."""
        if given is None and not carries_fine_tuning(self.head.config):
            given = self.recorded["name"]
        error.path = os.fspath(given) if isinstance(given, str | os.PathLike) else None
        out = f"{self.name.rstrip('/')}-new" if os.path.isdir(self.name) else "new-head"
        command = shlex.join(["--model", self.name, "--backbone", error.path or "path/to/model", "--out", out])
        remedy = f"To train it again for this model, run `rapcal calibrate {command}`, and add any rows as --data."
        error.args = (f"{error} {remedy}",)

    def _holds(self, backbone: Backbone, adapter: str) -> bool:
        """Whether the backbone's `adapter` is the first that the head carries."""
        carried = adapters_of(self.head.config)
        return bool(carried) and is_same_adapter(backbone, adapter, self.folder, carried[0])
