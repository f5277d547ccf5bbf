"""Where `PromptConfig` was released."""

from rapcal_hf.tasks.prompt_config import PromptConfig

__all__ = ["PromptConfig"]
