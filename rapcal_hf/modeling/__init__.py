"""Prompts, decoding and `CalibratedCausalLM`."""
