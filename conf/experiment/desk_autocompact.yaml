description: AutoCompact in the desk world, from random weights. `make demo` runs it.
caveat: >-
  Base loses by overflowing its window of 128 tokens. Its faults were planted: it was taught to call compact() rarely and
  at random, to drop a value from 30% of its summaries, and to start over after 15% of them.
steps:
  base:
    stage: sft
    overrides:
      - model=desk
      - corpus=desk
      - train.epochs=1
      - train.batch_size=16
      - train.shuffle=false  # the lessons grow harder
      - train.optimizer=muon
      - train.lr=4e-3
      - train.warmup_steps=10
      - train.schedule=cosine
      # Greedy decoding hides the planted faults, and no trail overflows this window.
      - until.evaluate='+world=desk tasks.split=train tasks.seed=1000 tasks.count=100 compaction=none agent.context_window=512 sampling.temperature=0'
      - until.rounds=3
  collect:
    stage: collect
    overrides: [+world=desk, tasks.split=train, tasks.count=40, judge=rules, compaction.keep_turns=0, compaction.fallback=false]
    inputs: {model.path: ./base/model}
  sft:
    stage: sft
    overrides: [train.lr=3e-4, validation.share=0.1]
    inputs: {model.path: ./base/model, data.path: ./collect}
  rl:
    stage: rl
    overrides:
      - +world=desk
      - tasks.split=train
      - tasks.seed=1
      - compaction.keep_turns=0
      - compaction.fallback=false
      - train.steps=10
      - train.lr=2e-4
      - validation.every=5
      - validation.share=0.2
      - validation.at_start=false
    inputs: {model.path: ./sft/model}
  evaluate_base:
    stage: evaluate
    label: Base
    role: rival
    overrides: [+world=desk, compaction=none]
    inputs: {model.path: ./base/model}
  evaluate_fixed:
    stage: evaluate
    label: Fixed Compaction
    role: rival
    overrides: [+world=desk, compaction=fixed, compaction.keep_turns=0]
    inputs: {model.path: ./base/model}
  evaluate_sft:
    stage: evaluate
    label: AutoCompact-SFT
    role: control
    overrides: [+world=desk, compaction.keep_turns=0, compaction.fallback=false]
    inputs: {model.path: ./sft/model}
  evaluate:
    stage: evaluate
    label: AutoCompact
    role: method
    overrides: [+world=desk, compaction.keep_turns=0, compaction.fallback=false]
    inputs: {model.path: ./rl/model}
