"""The task `short`."""
