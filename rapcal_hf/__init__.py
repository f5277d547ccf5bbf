"""A calibrated probability for each answer of a language model."""

from typing import TYPE_CHECKING

from rapcal_hf.core.lazy import lazy_imports

if TYPE_CHECKING:
    from rapcal_hf.core.answer import Answer
    from rapcal_hf.core.prompt_config import PromptConfig
    from rapcal_hf.heads.head import CalibrationHead
    from rapcal_hf.integrations.pipeline import CalibratedQAPipeline
    from rapcal_hf.integrations.testing import assert_supported
    from rapcal_hf.modeling.checking import check
    from rapcal_hf.modeling.model import CalibratedCausalLM
    from rapcal_hf.training.config import paper_lora_config
    from rapcal_hf.training.em import EMCalibrationConfig, EMCalibrationTrainer
    from rapcal_hf.training.rank_push import RankPushConfig, RankPushTrainer

__version__ = "0.2.0.dev0"

__all__ = [
    "Answer",
    "CalibratedCausalLM",
    "CalibratedQAPipeline",
    "CalibrationHead",
    "EMCalibrationConfig",
    "EMCalibrationTrainer",
    "PromptConfig",
    "RankPushConfig",
    "RankPushTrainer",
    "assert_supported",
    "check",
    "paper_lora_config",
]

__getattr__ = lazy_imports(__name__)
