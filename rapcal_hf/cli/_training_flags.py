"""The flags of `fit` and `adapt`: ours, trl's for the model and LoRA, and every one of `TrainingArguments`."""

import argparse
import logging
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import yaml
from peft import PeftConfig
from transformers import TrainingArguments
from trl import ModelConfig, TrlParser, get_peft_config, get_quantization_config

from rapcal_hf.cli._flags import add_data_flags, add_force_flag, read_options
from rapcal_hf.cli._model_flags import (
    DTYPE_FLAG,
    add_calibrator_flag,
    add_location_flags,
    add_prompt_flags,
    model_options,
)
from rapcal_hf.errors import InputError, RapcalError, import_extra
from rapcal_hf.training.config import PAPER_LORA, CalibrationConfig
from rapcal_hf.training.dry_run import dry_run

logger = logging.getLogger(__name__)
_LORA_DEFAULTS = {"lora_r": PAPER_LORA["r"], "lora_alpha": PAPER_LORA["lora_alpha"], "lora_dropout": 0.0}
# The other flags of the two dataclasses work too, but only --help-all lists them.
_COMMON_FLAGS = {
    *("use_peft", "lora_r", "lora_alpha", "dtype", "load_in_4bit", "model_revision", "learning_rate"),
    *("num_train_epochs", "per_device_train_batch_size", "gradient_accumulation_steps", "seed", "bf16"),
    *("report_to", "push_to_hub", "hub_model_id"),
}


class TrainingParser(TrlParser):
    """Reads the flags and the recipe of a command that trains with `config`."""

    def __init__(self, command: str, description: str, config: type[CalibrationConfig]) -> None:
        super().__init__(
            (config, ModelConfig),
            prog=f"rapcal {command}",
            usage=f"rapcal {command} --model NAME --data FILE --out DIR [flags]",
            description=description,
            epilog="Every flag of TrainingArguments and of trl's ModelConfig works too; --help-all lists them.",
            allow_abbrev=False,
            formatter_class=argparse.HelpFormatter,
        )
        stock = {field.name for field in (*fields(TrainingArguments), *fields(ModelConfig))}
        self._rare = [action for action in self._actions if action.dest in stock - _COMMON_FLAGS]
        vars(self._option_string_actions["--dtype"]).update(DTYPE_FLAG)
        self.main = self.add_argument_group("main flags")
        self._action_groups.insert(0, self._action_groups.pop())
        self.main.add_argument("--model", dest="model_name_or_path", metavar="NAME", help="the backbone's id or path")
        self.main.add_argument("--out", dest="output_dir", metavar="DIR", help="the folder for the head")
        self.main.add_argument("--config", metavar="FILE", help="a YAML recipe; the command line overrides it")
        add_force_flag(self.main)
        add_location_flags(self.main)
        add_calibrator_flag(self.main)
        add_data_flags(self, repeat=True, required=False)
        add_prompt_flags(self)
        self.set_defaults(use_peft=None, dtype=None, model_revision=None, **_LORA_DEFAULTS)

    def parse_run(self, argv: Sequence[str]) -> tuple[dict[str, Any], argparse.Namespace]:
        """Return the workflow's keyword arguments, and the flags that belong to neither dataclass."""
        # TrlParser knows `--config FILE` but not `--config=FILE`.
        words = [part for word in argv for part in (word.split("=", 1) if word.startswith("--config=") else [word])]
        if "--help-all" in words:
            words = ["--help"]
        else:
            for action in self._rare:
                action.help = argparse.SUPPRESS
        if words[-1:] == ["--config"]:
            self.error("--config needs a file")
        try:
            args, model, flags = self.parse_args_and_config(words)
            loading, lora = _loading_options(model), _lora(model, args.preset)
        except RapcalError:
            raise
        except (ImportError, ValueError, TypeError, yaml.YAMLError) as error:
            raise InputError(str(error)) from error
        dry_run(args)
        return {
            "data": flags.data,
            "model": model.model_name_or_path,
            "out": args.output_dir,
            "args": args,
            "peft_config": lora or False,
            "model_options": {**loading, **model_options(flags)},
            "options": read_options(flags),
            "force": flags.force,
        }, flags

    def set_defaults_with_config(self, **recipe: object) -> list[str]:
        aliases = {"model": "model_name_or_path", "out": "output_dir", "tau": "shift"}
        recipe = {aliases.get(key, key.replace("-", "_")): value for key, value in recipe.items()}
        if isinstance(recipe.get("data"), str):
            recipe["data"] = [recipe["data"]]
        for action in self._actions:
            if action.dest in recipe:
                _check_recipe_value(action, recipe)
        return super().set_defaults_with_config(**recipe)

    def parse_known_args(
        self, args: Sequence[str] | None = None, namespace: argparse.Namespace | None = None
    ) -> tuple[argparse.Namespace, list[str]]:
        flags, unknown = super().parse_known_args(args, namespace)
        if unknown:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        if not flags.data or not flags.output_dir:
            self.error("--data and --out are required")
        return flags, unknown


def _check_recipe_value(action: argparse.Action, recipe: dict[str, object]) -> None:
    """A recipe's values become defaults, and argparse does not check those as it checks flags."""
    name, value = action.dest, recipe[action.dest]
    if action.nargs is not None or (value is None and action.default is None):
        return
    if action.choices and value not in action.choices:
        hint = ' YAML reads an unquoted no as false: write "no".' if value is False else ""
        choices = ", ".join(map(str, action.choices))
        raise InputError(f"Expected the recipe's {name} to be one of {choices}, found {value!r}.{hint}")
    if action.type in (int, float) or (type(value) is float and action.type not in (None, str)):
        recipe[name] = str(value).removesuffix(".0")  # argparse does convert a default that is a string.


def _loading_options(model: ModelConfig) -> dict[str, object]:
    if model.load_in_4bit or model.load_in_8bit:
        import_extra("bitsandbytes", "quantization")
    options = {
        "revision": model.model_revision,
        "dtype": model.dtype,
        "attn_implementation": model.attn_implementation,
        # trl passes the dtype to bitsandbytes, which accepts only a floating-point type.
        "quantization_config": get_quantization_config(
            model if "float" in str(model.dtype) else replace(model, dtype=None)
        ),
    }
    return {name: value for name, value in options.items() if value is not None}


def _lora(model: ModelConfig, preset: str) -> PeftConfig | None:
    wanted = preset == "paper" if model.use_peft is None else model.use_peft
    lora = get_peft_config(replace(model, use_peft=True))
    if model.use_peft is None and not wanted and lora != get_peft_config(ModelConfig(use_peft=True, **_LORA_DEFAULTS)):
        logger.warning("The LoRA flags have no effect without --use_peft.")
    return lora if wanted else None
