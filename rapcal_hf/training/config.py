"""The settings that both trainers share, and their presets."""

import inspect
import logging
import math
import re
from dataclasses import dataclass, field, fields
from types import MappingProxyType
from typing import ClassVar, TypeVar

import torch
from peft import LoraConfig
from transformers import TrainingArguments

from rapcal_hf.backends.backend import Decoding
from rapcal_hf.errors import InputError
from rapcal_hf.evaluation.metrics import MetricName
from rapcal_hf.heads.config import HEAD_KINDS

logger = logging.getLogger(__name__)
Config = TypeVar("Config", bound=TrainingArguments)
# Stock settings that can only take these values: the metrics need all confidences together, in the rows' order.
_OVERRULED: dict[str, tuple[object, ...]] = {
    "prediction_loss_only": (False,),
    "batch_eval_metrics": (False,),
    "eval_do_concat_batches": (True,),
    "train_sampling_strategy": ("random", "sequential"),
}
ABOVE_ZERO = 1e-9
# What an evaluation on labelled rows logs beside its loss.
LOGGED_METRICS: tuple[MetricName, ...] = ("accuracy", "ece", "brier", "auroc")
PRESETS: dict[str, dict[str, object]] = {
    "default": {
        "head_type": "linear",
        "loss_type": "cross_entropy",
        "solve_head": True,
        "em_cycles": 1,
        "recentre": True,
        "shift": 0.0,
        "temperature": 1.0,
        "lam": 0.9,
    },
    "paper": {
        "head_type": "mlp",
        "loss_type": "mse",
        "solve_head": False,
        "em_cycles": 3,
        "recentre": False,
        "shift": 0.6,
        "temperature": 0.75,
        "lam": 0.9,
        "pivot": 0.5,
    },
}
_CHOICES = {"preset": tuple(PRESETS), "head_type": HEAD_KINDS, "loss_type": ("cross_entropy", "mse")}
PAPER_LORA = {"r": 32, "lora_alpha": 16, "lora_dropout": 0.0}
_ATTRIBUTE = re.compile(r"^ {4}(\w+): (.+(?:\n {8}.+)*)", re.MULTILINE)


def with_flag_help(config: type[Config]) -> type[Config]:
    """Use the docstring's `Attributes` as the fields' `--help`. A field that it omits keeps its parent's help."""
    described = _ATTRIBUTE.findall(inspect.getdoc(config) or "")
    inherited = {entry.name: entry.metadata.get("help") for entry in fields(config.__mro__[1])}
    texts = inherited | {name: " ".join(text.split()) for name, text in described}
    for entry in fields(config):
        if entry.name in config.__annotations__:  # The other fields are the parent's own objects.
            entry.metadata = MappingProxyType({**entry.metadata, "help": texts.get(entry.name)})
    return config


@with_flag_help
@dataclass
class CalibrationConfig(TrainingArguments):
    """`TrainingArguments` with the paper's schedule as defaults, and the settings of the head and its loss.

    A setting that is left at None comes from the `preset`.

    Attributes:
        preset: `default` has the settings that measured best, and `paper` is RAPCal as published.
        head_type: `linear` reads token statistics and mid-depth hidden states. `mlp` is the paper's head.
        encoder: Whether a linear `chat` or `json` head starts from its task's ready head, and so runs an entailment
            encoder on rows that have context.
        loss_type: The calibration loss: `cross_entropy` or `mse`.
        gamma: The weight of the answer's negative log-likelihood, which keeps LoRA from changing the answers.
        learning_rate: The learning rate of LoRA only.
        head_learning_rate: The head's learning rate. By default 0.02 for a linear head that is not solved, and
            otherwise 0.001.
        solve_head: Initialise a linear head with cross-entropy at the exact minimum of its loss.
        l2_statistics: A linear head's L2 penalty on the statistics, relative to the summed loss. By default it is
            cross-validated on labels, and on teachers' opinions of short answers.
        l2_states: The same for the hidden states.
        n_bins: The number of equal-width bins, for ECE and for the E-step.
        inference_batch_size: The batch size when the backbone answers or reads the data.
        model_init_kwargs: Passed to `CalibratedCausalLM.from_pretrained`, if the model is an id.
        sampling_temperature: Above 0, missing predictions are sampled, using `seed`.
        top_p: Sample only among the likeliest tokens that together reach this probability.
        metric_for_best_model: The metric that `load_best_model_at_end` compares, by default `brier`.
        greater_is_better: Whether that metric is better when it is higher.

    Examples:
        >>> config = CalibrationConfig(preset="paper", loss_type="cross_entropy")
        >>> config.head_type, config.loss_type
        ('mlp', 'cross_entropy')
    """

    _VALID_DICT_FIELDS = (*TrainingArguments._VALID_DICT_FIELDS, "model_init_kwargs")
    # The minimum of each number. All must be finite.
    _least: ClassVar[dict[str, float]] = {
        **dict.fromkeys(("gamma", "learning_rate", "head_learning_rate", "sampling_temperature"), 0),
        **dict.fromkeys(("seed", "data_seed", "dataloader_num_workers"), 0),
        **dict.fromkeys(("l2_statistics", "l2_states", "num_train_epochs"), ABOVE_ZERO),
        **dict.fromkeys(("n_bins", "inference_batch_size", "gradient_accumulation_steps"), 1),
        **dict.fromkeys(("per_device_train_batch_size", "per_device_eval_batch_size"), 1),
    }

    preset: str = field(default="default", metadata={"choices": _CHOICES["preset"]})
    head_type: str | None = field(default=None, metadata={"choices": _CHOICES["head_type"]})
    loss_type: str | None = field(default=None, metadata={"choices": _CHOICES["loss_type"]})
    encoder: bool = True
    gamma: float = 0.001
    head_learning_rate: float | None = None
    solve_head: bool | None = None
    l2_statistics: float | None = None
    l2_states: float | None = None
    n_bins: int = 10
    inference_batch_size: int = 64
    model_init_kwargs: dict[str, object] | str | None = None
    sampling_temperature: float = 0.0
    top_p: float = 1.0

    metric_for_best_model: str | None = None
    greater_is_better: bool | None = None
    learning_rate: float = 1e-5
    per_device_train_batch_size: int = 16
    per_device_eval_batch_size: int = 32
    logging_steps: float = 100
    save_steps: float = 100
    save_total_limit: int | None = 2
    logging_nan_inf_filter: bool = False
    ddp_find_unused_parameters: bool | None = False

    def __post_init__(self) -> None:
        self._check_choice("preset")
        own = {entry.name for entry in fields(self)}
        for name, value in PRESETS[self.preset].items():
            if name in own and getattr(self, name) is None:
                setattr(self, name, value)
        self._check_values()
        self.solve_head = self.solve_head and (self.head_type, self.loss_type) == ("linear", "cross_entropy")
        self.encoder = self.encoder and self.head_type == "linear"  # The paper's head reads only the states.
        if self.head_learning_rate is None:
            self.head_learning_rate = 2e-2 if self.head_type == "linear" and not self.solve_head else 1e-3
        if self.metric_for_best_model is None and self.load_best_model_at_end:
            self.metric_for_best_model = "brier"
        # Trainer takes any metric that is not called "loss" to be better when it is higher.
        if self.greater_is_better is None and (self.metric_for_best_model or "").endswith(("ece", "brier")):
            self.greater_is_better = False
        for name, allowed in _OVERRULED.items():
            if getattr(self, name) not in allowed:
                logger.warning(
                    "%s=%r does not apply to a head, and is set to %r.", name, getattr(self, name), allowed[0]
                )
                setattr(self, name, allowed[0])
        self.remove_unused_columns = False  # It would take each row's index out of its batch.
        if not torch.accelerator.is_available():
            # Without `use_cpu`, the processes of `accelerate launch` would each train alone.
            self.use_cpu, self.dataloader_pin_memory = True, False
        super().__post_init__()
        if not isinstance(self.model_init_kwargs, dict | None):
            raise InputError(f"Expected model_init_kwargs to be a JSON object, found {self.model_init_kwargs!r}.")

    @property
    def n_gpu(self) -> int:
        """At most 1. DataParallel's threads would share the hooks that read the backbone: use `accelerate launch`."""
        return min(super().n_gpu, 1)

    @property
    def decoding(self) -> Decoding:
        """How missing predictions are generated."""
        return Decoding(
            temperature=self.sampling_temperature,
            top_p=self.top_p,
            seed=self.seed,
            batch_size=self.inference_batch_size,
        )

    def head_settings(self) -> dict[str, float | None]:
        """What this config adds to a new head's `HeadConfig`."""
        return {}

    def method_settings(self) -> dict[str, object]:
        """The settings that a saved head records. They include no path and no secret."""
        stock = {entry.name for entry in fields(TrainingArguments)} | {"model_init_kwargs"}
        names = [entry.name for entry in fields(self) if entry.name not in stock]
        schedule = ["learning_rate", "num_train_epochs", "per_device_train_batch_size", "seed"]
        return {name: getattr(self, name) for name in names + schedule}

    def _check_values(self) -> None:
        for name in _CHOICES:
            self._check_choice(name)
        for name, least in self._least.items():
            if (value := getattr(self, name)) is not None and not least <= value < math.inf:
                wanted = "above 0" if least == ABOVE_ZERO else f"at least {least}" if least >= 0 else "finite"
                raise InputError(f"Expected {name} to be {wanted}, found {value!r}.")
        if self.seed >= 2**32:
            raise InputError(f"Expected seed to be below 2**32, found {self.seed}.")
        if self.bf16_full_eval or self.fp16_full_eval:
            raise InputError("bf16_full_eval and fp16_full_eval cast the model permanently. Use bf16 or fp16 instead.")
        _ = self.decoding  # Rejects a bad top_p.

    def _check_choice(self, name: str) -> None:
        if (value := getattr(self, name)) not in _CHOICES[name]:
            raise InputError(f"Expected {name} to be {' or '.join(_CHOICES[name])}, found {value!r}.")


def paper_lora_config(**changes: object) -> LoraConfig:
    """RAPCal's LoRA: rank 32 and alpha 16. The trainers put a LoRA that names no targets on the MLP blocks.

    Args:
        **changes: Other values for fields of `peft.LoraConfig`.

    Examples:
        >>> config = paper_lora_config(r=8)
        >>> config.r, config.lora_alpha
        (8, 16)
    """
    return LoraConfig(**{"task_type": "CAUSAL_LM", **PAPER_LORA, **changes})
