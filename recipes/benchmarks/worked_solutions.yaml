# Confidences for final answers: in another model's solutions, and in a model's own against a vote.
study: worked_solutions
reader: HuggingFaceTB/SmolLM2-135M-Instruct
solutions: maths/gsm8k_solutions.jsonl
questions: 200
writer: HuggingFaceTB/SmolLM2-360M-Instruct
samples: 4
sets:
  MAWPS: {file: maths/mawps.jsonl, rows: 64, voted: 20}
  SVAMP: {file: maths/svamp.jsonl, rows: 48}
