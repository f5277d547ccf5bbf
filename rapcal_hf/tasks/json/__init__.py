"""The task `json`."""
