description: >-
  Two updates of SmolLM2-135M on SWE rows that have a `local` recipe (set tasks.path), and an evaluation of the export.
  It checks the path from a real model to real tests on a CPU. The model solves nothing.
overrides:
  - model=smollm2
  - tasks=swe
  - compaction=fixed
  - compaction.threshold=512
  - compaction.keep_turns=1
  - compaction.summary_tokens=96
  - prompts.summary_request='Say in one short sentence what has happened so far.'  # or it never ends
  - agent.max_steps=2
  - agent.context_window=4096
  - sampling.max_tokens=32
steps:
  rl:
    stage: rl
    overrides:
      - train.steps=2
      - train.batch_size=1
      - repeats=2
      - validation.at_start=false
      - hardware.gradient_checkpointing=true
  evaluate:
    stage: evaluate
    overrides:
      - tasks.limit=2
      - trained_tasks=allow  # it checks the path, and measures nothing
    inputs:
      model.path: ./rl/model
