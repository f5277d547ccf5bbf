# fit.yaml on a 4-bit backbone (QLoRA). Needs a GPU and the `quantization` extra. Never run.
model_name_or_path: meta-llama/Llama-2-7b-hf
dtype: bfloat16
data: mandarjoshi/trivia_qa
dataset_config: rc.nocontext
split: train
limit: 2000
output_dir: heads/llama-2-7b-trivia-qlora

preset: paper
bf16: true
activation_checkpointing: true

load_in_4bit: true
bnb_4bit_quant_type: nf4
use_bnb_nested_quant: true
