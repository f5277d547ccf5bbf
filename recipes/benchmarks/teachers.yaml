# What a teacher adds when the target has no labels.
#   rapcal benchmark --config recipes/benchmarks/teachers.yaml --data-dir DATA --cache-dir runs/cache --out runs/teachers
study: teachers
student: HuggingFaceTB/SmolLM2-135M-Instruct
sets:
  pararel: qa/pararel.jsonl
  sciq: qa/sciq.jsonl
  triviaqa: qa/triviaqa.jsonl
  nq_open: qa/nq_open.jsonl
  webquestions: qa/webquestions.jsonl
comparisons:
  The 360M:
    teacher: HuggingFaceTB/SmolLM2-360M-Instruct
    source: bundled
    targets: [pararel, sciq, triviaqa, nq_open]
  The 360M, on 600 rows of a set that chose no setting:
    teacher: HuggingFaceTB/SmolLM2-360M-Instruct
    source: bundled
    targets: [webquestions]
    rows: 600
  The 360M, on two bundled sets:
    teacher: HuggingFaceTB/SmolLM2-360M-Instruct
    source: sciq
    targets: [places, works]
  Five samples, on 400 rows:
    teacher: samples:5
    source: sciq
    targets: [pararel, triviaqa]
    rows: 400
  The 360M, on 200 rows:
    teacher: HuggingFaceTB/SmolLM2-360M-Instruct
    targets: [pararel]
    rows: 200
  The 1.7B, on 200 rows:
    teacher: HuggingFaceTB/SmolLM2-1.7B-Instruct
    targets: [pararel]
    rows: 200
api_models:
  sets: [api_models/mmlu.jsonl, api_models/triviaqa.jsonl]
  teacher: gpt-4o
