# A new domain and a new model, without labels: the head of smollm2-360m/fit.yaml scores the smaller model's answers.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
source: heads/smollm2-360m-sciq
data: mandarjoshi/trivia_qa
dataset_config: rc.nocontext
split: train
limit: 2000
output_dir: heads/smollm2-135m-trivia
