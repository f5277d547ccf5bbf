"""The settings that `preset` stands for. A setting that the user gives wins over its preset."""

from peft import LoraConfig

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
PAPER_LORA = {"r": 32, "lora_alpha": 16, "lora_dropout": 0.0}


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
