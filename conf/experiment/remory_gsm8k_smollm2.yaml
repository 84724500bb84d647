description: >-
  Both of Remory's training phases with SmolLM2-135M on a CPU, with its own answers to GSM8K as the histories.
  Set tasks.path to GSM8K rows, and passages.path to others.
overrides:
  - model=smollm2
  - sampling.max_tokens=48
  - sampling.temperature=0.7
  - agent.context_window=512
steps:
  answers:
    stage: evaluate
    overrides: [tasks=math, tasks.problem_field=question, concurrency=64]
  memory:
    stage: memory
    overrides:
      - passages=files
      - passages.fields=[question,answer]
      - passages.max_tokens=24
      - histories=[runs]
      - histories.runs.keep_task=false
      - histories.runs.responses=recorded
      - compaction.keep_turns=0
      - compaction.summary_tokens=96
      - prompts.summary_request='Say in one short sentence what has happened so far.'  # or it never ends
      - network.layers=2
      - network.block=32
      - network.slots=4
      - save_every=50
      - train.reconstruct.batch_size=8
      - train.reconstruct.max_steps=200
      - train.reconstruct.optimizer=muon
      - train.reconstruct.lr=1e-3
      - train.reconstruct.warmup_steps=4
      - train.continue.batch_size=8
      - train.continue.epochs=3
      - train.continue.lr=1e-3
      - validation.share=0.2
    inputs: {histories.runs.source.path: ./answers}
