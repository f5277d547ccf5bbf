"""The two trainers, their configs and their callbacks."""
