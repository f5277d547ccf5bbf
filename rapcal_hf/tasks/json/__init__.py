"""The task `json`."""

from rapcal_hf.tasks.json.task import JsonFields

__all__ = ["JsonFields"]
