"""`CalibratedCausalLM`, and what loads its backbone and adapters and checks them against its heads."""
