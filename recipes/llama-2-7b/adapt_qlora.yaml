# adapt.yaml on a 4-bit backbone (QLoRA). Needs a GPU and the `quantization` extra. Never run.
# The source is loaded without quantisation. To save that memory, give rows that are already scored, and no source.
model_name_or_path: meta-llama/Llama-2-7b-hf
dtype: bfloat16
source: heads/llama-2-7b-trivia
data: google-research-datasets/nq_open
split: train
limit: 2000
output_dir: heads/llama-2-7b-nq-qlora

preset: paper
bf16: true
activation_checkpointing: true

load_in_4bit: true
bnb_4bit_quant_type: nf4
use_bnb_nested_quant: true
