# builtin:grounding on rows that it never saw. `model` may name another head that has only readers.
#   rapcal benchmark --config recipes/benchmarks/builtin.yaml --data-dir DATA --out runs/builtin
study: builtin
model: builtin:grounding
sets: [ragtruth_qa, ragtruth_summary, ragtruth_data2txt, faithbench, wice, lfqa]
languages: [en, de, es, zh, ar]
