description: The trials for study_facts, on fresh training tasks. It needs that experiment's actor, with seed=100.
overrides: [seed=100]
steps:
  memory_low:
    stage: memory
    overrides: [+world=desk_eight_facts_memory, network.slots=2, train.continue.lr=1e-3]
    inputs: &actor {model.path: study_facts/actor/model}
  memory_middle:
    stage: memory
    overrides: [+world=desk_eight_facts_memory, network.slots=2, train.continue.lr=3e-3]
    inputs: *actor
  memory_high:
    stage: memory
    overrides: [+world=desk_eight_facts_memory, network.slots=2, train.continue.lr=1e-2]
    inputs: *actor
  low:
    stage: evaluate
    label: lr 1e-3
    overrides: &trial
      - +world=desk_eight_facts
      - tasks.split=train
      - tasks.seed=100
      - compaction=remory
      - compaction.threshold=48
      - compaction.keep_turns=0
    inputs: {<<: *actor, compaction.memory.path: ./memory_low/model}
  middle:
    stage: evaluate
    label: lr 3e-3
    overrides: *trial
    inputs: {<<: *actor, compaction.memory.path: ./memory_middle/model}
  high:
    stage: evaluate
    label: lr 1e-2
    overrides: *trial
    inputs: {<<: *actor, compaction.memory.path: ./memory_high/model}
