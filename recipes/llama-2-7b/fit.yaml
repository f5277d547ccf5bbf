# The paper's source stage: its head and loss, and LoRA on the MLP blocks. Needs a GPU. Never run.
model_name_or_path: meta-llama/Llama-2-7b-hf
dtype: bfloat16
data: mandarjoshi/trivia_qa
dataset_config: rc.nocontext
split: train
limit: 2000
output_dir: heads/llama-2-7b-trivia

preset: paper
bf16: true
activation_checkpointing: true
