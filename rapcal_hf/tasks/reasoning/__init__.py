"""The task `reasoning`."""
