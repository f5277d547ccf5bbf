# A new domain for the same model, without labels. Run smollm2-360m/fit.yaml first.
model_name_or_path: HuggingFaceTB/SmolLM2-360M-Instruct
source: heads/smollm2-360m-sciq
data: stanfordnlp/web_questions
split: train
limit: 2000
output_dir: heads/smollm2-360m-webquestions
