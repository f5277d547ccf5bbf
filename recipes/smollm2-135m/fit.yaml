# A source head on science questions. The backbone stays frozen, so a CPU is enough.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
data: allenai/sciq
split: train
limit: 2000
output_dir: heads/smollm2-135m-sciq
