# The paper's target stage. Run llama-2-7b/fit.yaml first. Needs a GPU. Never run.
model_name_or_path: meta-llama/Llama-2-7b-hf
dtype: bfloat16
source: heads/llama-2-7b-trivia
data: google-research-datasets/nq_open
split: train
limit: 2000
output_dir: heads/llama-2-7b-nq

preset: paper
bf16: true
activation_checkpointing: true
