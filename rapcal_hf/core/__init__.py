"""The few types and helpers that every other package shares. It imports none of them, and no torch."""
