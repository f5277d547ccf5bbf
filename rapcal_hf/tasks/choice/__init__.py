"""The task `choice`."""
