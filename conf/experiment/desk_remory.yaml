description: Remory in the desk world, from random weights. `make demo` runs it.
caveat: >-
  The loss was planted: the actor was taught to keep one of four facts in its summary, and is asked for another. The
  memory is 4 slots for up to 64 tokens. At this size the encoder costs more than compaction saves.
steps:
  actor:
    stage: sft
    overrides:
      - model=desk_facts
      - corpus=desk_facts
      - train.epochs=1
      - train.batch_size=16
      - train.shuffle=false  # the lessons grow harder
      - train.optimizer=muon
      - train.lr=4e-3
      - train.warmup_steps=10
      - train.schedule=cosine
      - until.evaluate='+world=desk_facts tasks.split=train tasks.seed=1000 tasks.count=200 compaction=none'
      - until.pass_rate=0.98  # so that the held-out tasks stay over 95%
      - until.rounds=3
  memory:
    stage: memory
    overrides:
      - passages=desk
      - histories=[desk]
      - prompts=desk
      - concurrency=256
      - compaction.keep_turns=0
      - sampling.temperature=0
      - sampling.max_tokens=8
      - network.layers=2
      - network.block=64
      - network.slots=4
      - train.reconstruct.batch_size=32
      - train.reconstruct.ascending=true
      - train.reconstruct.optimizer=muon
      - train.reconstruct.lr=3e-3
      - train.reconstruct.warmup_steps=10
      - train.continue.batch_size=32
      - train.continue.epochs=6  # the cap
      - train.continue.min_gain=0.1
      - train.continue.lr=3e-3
      - validation.every=50
      - validation.max_tasks=200
    inputs: {model.path: ./actor/model}
  evaluate_full:
    stage: evaluate
    label: Full history
    role: control
    overrides: [+world=desk_facts, compaction=none]
    inputs: {model.path: ./actor/model}
  evaluate_summary:
    stage: evaluate
    label: Summary
    role: rival
    overrides: [+world=desk_facts, compaction=fixed, compaction.threshold=48, compaction.keep_turns=0]
    inputs: {model.path: ./actor/model}
  evaluate:
    stage: evaluate
    label: Summary + memory
    role: method
    overrides: [+world=desk_facts, compaction=remory, compaction.threshold=48, compaction.keep_turns=0]
    inputs: {model.path: ./actor/model, compaction.memory.path: ./memory/model}
  evaluate_borrowed:
    stage: evaluate
    label: Summary + another's memory
    role: control
    overrides: [+world=desk_facts, compaction=remory_borrowed, compaction.threshold=48, compaction.keep_turns=0]
    inputs: {model.path: ./actor/model, compaction.memory.path: ./evaluate}
  branches:
    stage: evaluate.branch
    label: Remory
    overrides:
      - +world=desk_facts
      - tasks=desk_facts
      - play=true
      - source.limit=100
      - compaction=remory
      - compaction.threshold=48
      - compaction.keep_turns=0
    inputs:
      source.path: ./evaluate_summary
      model.path: ./actor/model
      compaction.memory.path: ./memory/model
