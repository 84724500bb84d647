description: >-
  Both of Remory's training phases with SmolLM2-135M on a CPU, with its own answers to GSM8K as the histories.
  Set tasks.path to GSM8K rows, and passages.path to others.
overrides: [agent.context_window=512]
steps:
  answers:
    stage: evaluate
    overrides:
      - model=smollm2
      - tasks=math
      - tasks.problem_field=question
      - sampling.max_tokens=48
      - sampling.temperature=0.7
      - concurrency=64
  memory:
    stage: memory
    overrides:
      - +world=smollm2_memory
      - passages.fields=[question,answer]
      - histories.runs.responses=recorded
      - save_every=50
      - train.continue.batch_size=8
      - train.continue.epochs=3
      - train.continue.lr=1e-3
      - validation.share=0.2
    inputs: {histories.runs.source.path: ./answers}
