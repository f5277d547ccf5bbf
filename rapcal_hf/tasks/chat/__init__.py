"""The task `chat`."""

from rapcal_hf.tasks.chat.task import Chat

__all__ = ["Chat"]
