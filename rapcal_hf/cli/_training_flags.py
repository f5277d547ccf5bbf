"""The flags of `fit` and `adapt`: ours, trl's for the model and LoRA, and every one of `TrainingArguments`."""

import argparse
from collections.abc import Sequence
from typing import Any

import yaml
from trl import ModelConfig, TrlParser, get_peft_config, get_quantization_config

from rapcal_hf.cli._flags import add_data_flags, read_options
from rapcal_hf.cli._model_flags import add_flag, add_location_flags, add_prompt_flags, model_options
from rapcal_hf.errors import InputError, import_extra
from rapcal_hf.training.config import CalibrationConfig
from rapcal_hf.training.presets import PAPER_LORA

# The long tail of flags works, but is listed only by --help-all.
_COMMON_FLAGS = {
    *("use_peft", "lora_r", "lora_alpha", "dtype", "load_in_4bit", "model_revision", "learning_rate"),
    *("num_train_epochs", "per_device_train_batch_size", "gradient_accumulation_steps", "seed", "bf16"),
    *("report_to", "push_to_hub", "hub_model_id"),
}


class TrainingParser(TrlParser):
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
        stock = {
            *vars(CalibrationConfig.__mro__[1])["__dataclass_fields__"],
            *ModelConfig.__dataclass_fields__,
        }
        self._rare = [action for action in self._actions if action.dest in stock - _COMMON_FLAGS]
        self.main = self.add_argument_group("main flags")
        self._action_groups.insert(0, self._action_groups.pop())
        self.main.add_argument("--model", dest="model_name_or_path", metavar="NAME", help="the backbone")
        self.main.add_argument("--out", dest="output_dir", metavar="DIR", help="the folder for the head")
        self.main.add_argument("--config", metavar="FILE", help="a YAML recipe of flags; those given here win")
        self.main.add_argument("--force", action="store_true", help="let --out be a folder with other files")
        add_location_flags(self.main)
        add_data_flags(self, repeat=True, required=False)
        add_prompt_flags(self)
        lora = {"lora_r": PAPER_LORA["r"], "lora_alpha": PAPER_LORA["lora_alpha"], "lora_dropout": 0.0}
        self.set_defaults(use_peft=None, dtype=None, model_revision=None, **lora)

    def add_main_flag(self, name: str, **settings: Any) -> None:
        add_flag(self.main, name, **settings)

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
        except InputError:
            raise
        except (ValueError, TypeError, yaml.YAMLError) as error:
            raise InputError(str(error)) from error
        if model.use_peft is None:
            model.use_peft = args.preset == "paper"
        if model.load_in_4bit or model.load_in_8bit:
            import_extra("bitsandbytes", "quantization")
        loading = {
            "revision": model.model_revision,
            "dtype": model.dtype,
            "attn_implementation": model.attn_implementation,
            "quantization_config": get_quantization_config(model),
        }
        return {
            "data": flags.data,
            "model": model.model_name_or_path,
            "out": args.output_dir,
            "args": args,
            "peft_config": get_peft_config(model) or False,
            "model_options": {**{k: v for k, v in loading.items() if v is not None}, **model_options(flags)},
            "options": read_options(flags),
            "force": flags.force,
        }, flags

    def set_defaults_with_config(self, **recipe: Any) -> list[str]:
        aliases = {"model": "model_name_or_path", "out": "output_dir", "tau": "shift"}
        recipe = {aliases.get(key, key.replace("-", "_")): value for key, value in recipe.items()}
        # As a default, a recipe's data would be added to that of the command line, not replaced by it.
        self._recipe_data = recipe.pop("data", None)
        return super().set_defaults_with_config(**recipe)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        flags, unknown = super().parse_known_args(args, namespace)
        if unknown:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        recipe_data = getattr(self, "_recipe_data", None)
        flags.data = flags.data or ([recipe_data] if isinstance(recipe_data, str) else recipe_data)
        if not flags.data or not flags.output_dir:
            self.error("--data and --out are required")
        return flags, unknown
