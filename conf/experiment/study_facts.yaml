description: Remory against a longer summary of as many positions, from random weights. See docs/studies/facts.md.
caveat: >-
  The loss was planted: the notes hold eight facts, the actor was taught to keep 2, 4 or 6 in its summary, and any of the
  eight is asked for. A fact is one token, so no text can hold more than one in a position.
steps:
  actor:
    stage: sft
    overrides:
      - model=desk_eight_facts
      - corpus=desk_eight_facts
      - train.epochs=1
      - train.batch_size=16
      - train.shuffle=false  # the lessons grow harder
      - train.optimizer=muon
      - train.lr=4e-3
      - train.warmup_steps=10
      - train.schedule=cosine
      - until.evaluate='+world=desk_eight_facts tasks.split=train tasks.seed=1000 tasks.count=200 compaction=none'
      - until.pass_rate=0.99
      - until.rounds=3
  memory_2:
    stage: memory
    overrides: [+world=desk_eight_facts_memory, network.slots=2, train.continue.lr=3e-3]
    inputs: &actor {model.path: ./actor/model}
  memory_4:
    stage: memory
    overrides: [+world=desk_eight_facts_memory, network.slots=4, train.continue.lr=3e-3]
    inputs: *actor
  memory_2_direct:
    stage: memory
    overrides: [+world=desk_eight_facts_memory, network.slots=2, train.continue.lr=3e-3, "phases=[prepare,continue]"]
    inputs: *actor
  memory_4_direct:
    stage: memory
    overrides: [+world=desk_eight_facts_memory, network.slots=4, train.continue.lr=3e-3, "phases=[prepare,continue]"]
    inputs: *actor

  full:
    stage: evaluate
    label: Full history
    role: control
    overrides: [+world=desk_eight_facts, compaction=none]
    inputs: *actor
  summary:
    stage: evaluate
    label: Summary
    role: control
    overrides: [+world=desk_eight_facts, compaction=fixed, compaction.threshold=48, compaction.keep_turns=0]
    inputs: *actor

  text_2:
    stage: evaluate
    label: Summary + 2 facts
    role: rival
    overrides: [+world=desk_eight_facts, compaction=fixed, compaction.threshold=48, compaction.keep_turns=0, prompts.summary_request=keep-4]
    inputs: *actor
  slots_2:
    stage: evaluate
    label: Summary + 2 slots
    role: method
    against: [Summary + 2 facts, Summary + another's 2 slots, "Summary + 2 slots, no reconstruction", Summary, Full history]
    margins: {pass_rate: 0.05, positions: 0.01}
    overrides: [+world=desk_eight_facts, compaction=remory, compaction.threshold=48, compaction.keep_turns=0]
    inputs: {<<: *actor, compaction.memory.path: ./memory_2/model}
  borrowed_2:
    stage: evaluate
    label: Summary + another's 2 slots
    role: control
    overrides: [+world=desk_eight_facts, compaction=remory_borrowed, compaction.threshold=48, compaction.keep_turns=0]
    inputs: {<<: *actor, compaction.memory.path: ./slots_2}
  direct_2:
    stage: evaluate
    label: Summary + 2 slots, no reconstruction
    role: control
    overrides: [+world=desk_eight_facts, compaction=remory, compaction.threshold=48, compaction.keep_turns=0]
    inputs: {<<: *actor, compaction.memory.path: ./memory_2_direct/model}

  text_4:
    stage: evaluate
    label: Summary + 4 facts
    role: rival
    overrides: [+world=desk_eight_facts, compaction=fixed, compaction.threshold=48, compaction.keep_turns=0, prompts.summary_request=keep-6]
    inputs: *actor
  slots_4:
    stage: evaluate
    label: Summary + 4 slots
    role: method
    against: [Summary + 4 facts, Summary + another's 4 slots, "Summary + 4 slots, no reconstruction", Summary, Full history]
    margins: {pass_rate: 0.05, positions: 0.01}
    overrides: [+world=desk_eight_facts, compaction=remory, compaction.threshold=48, compaction.keep_turns=0]
    inputs: {<<: *actor, compaction.memory.path: ./memory_4/model}
  borrowed_4:
    stage: evaluate
    label: Summary + another's 4 slots
    role: control
    overrides: [+world=desk_eight_facts, compaction=remory_borrowed, compaction.threshold=48, compaction.keep_turns=0]
    inputs: {<<: *actor, compaction.memory.path: ./slots_4}
  direct_4:
    stage: evaluate
    label: Summary + 4 slots, no reconstruction
    role: control
    overrides: [+world=desk_eight_facts, compaction=remory, compaction.threshold=48, compaction.keep_turns=0]
    inputs: {<<: *actor, compaction.memory.path: ./memory_4_direct/model}
