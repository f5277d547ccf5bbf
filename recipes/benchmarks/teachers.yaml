# What a teacher adds when the target has no labels.
#   rapcal benchmark --config recipes/benchmarks/teachers.yaml --data-dir DATA --cache-dir runs/cache --out runs/teachers
study: teachers
student: HuggingFaceTB/SmolLM2-135M-Instruct
teacher_options: {dtype: bfloat16}
sets:
  pararel: qa/pararel.jsonl
  sciq: qa/sciq.jsonl
  triviaqa: qa/triviaqa.jsonl
  webquestions: qa/webquestions.jsonl
comparisons:
  The 1.7B:
    teacher: HuggingFaceTB/SmolLM2-1.7B-Instruct
    source: bundled
    targets: [sciq, triviaqa, pararel, webquestions]
  The 1.7B, on the hardest half:
    teacher: HuggingFaceTB/SmolLM2-1.7B-Instruct
    source: bundled
    targets: [sciq, triviaqa, pararel, webquestions]
    hardest_half: true
  The 1.7B, on 200 rows:
    teacher: HuggingFaceTB/SmolLM2-1.7B-Instruct
    source: bundled
    targets: [sciq, triviaqa, pararel, webquestions]
    rows: 200
  The 360M:
    teacher: HuggingFaceTB/SmolLM2-360M-Instruct
    source: bundled
    targets: [sciq, triviaqa, pararel]
  Five samples, on 400 rows:
    teacher: samples:5
    source: sciq
    targets: [pararel, triviaqa]
    rows: 400
api_models:
  sets: [api_models/mmlu.jsonl, api_models/triviaqa.jsonl]
  teacher: gpt-4o
