# RAPCal's Tables 1 to 4 in the paper's own setting. NOT RUN: it needs a GPU, and access to Llama 2.
# The paper gives neither its splits nor its grader, so those are ours.
#   rapcal benchmark --config recipes/benchmarks/paper_original.yaml --out runs/paper_original
sets:
  sciq: {data: allenai/sciq, split: train}
  triviaqa: {data: mandarjoshi/trivia_qa, dataset_config: rc.nocontext, split: validation}
models:
  - meta-llama/Llama-2-7b-hf
  - microsoft/Phi-3-mini-4k-instruct
  - {source: meta-llama/Llama-2-7b-hf, target: microsoft/Phi-3-mini-4k-instruct}
model_options: {device_map: auto}
sources: [sciq, triviaqa]
targets: [sciq, triviaqa]
in_domain: true
train_rows: 8000
test_rows: 1000
methods:
  - likelihood
  - platt
  - p_true
  - verbalised
  - {method: apricot, encoder: microsoft/deberta-v3-base, embedder: sentence-transformers/all-mpnet-base-v2}
  - actcab
  - {name: generalisation, method: rapcal_paper_source, lora: true}
  - {name: without EM, method: rapcal_paper_source, lora: true, fit_settings: {em_cycles: 1}, against: generalisation}
  - {name: full, method: rapcal_paper, lora: true}
  - {name: self-learning, method: rapcal_paper, lora: true, adapt_settings: {lam: 1}, against: full}
  - {name: target EM, method: target_em, lora: true, against: full}
  - {name: without source confidence, method: rapcal_paper, lora: true, adapt_settings: {lam: 0}, against: full}
  - {name: random rank, method: random_rank, lora: true, against: full}
  - rapcal
diagrams: [apricot, generalisation, full]
