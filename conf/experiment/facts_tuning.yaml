description: The trials for study_facts, on fresh training tasks. It needs that experiment's actor, with seed=100.
overrides: [seed=100]
steps:
  memory_2_low:
    stage: memory
    overrides: [+world=desk_eight_facts_memory, network.slots=2, train.continue.lr=1e-3]
    inputs: &actor {model.path: study_facts/actor/model}
  slots_2_low:
    stage: evaluate
    label: 2 slots, lr 1e-3
    overrides: &trial
      - +world=desk_eight_facts
      - tasks.split=train
      - tasks.seed=100
      - compaction=remory
      - compaction.threshold=48
      - compaction.keep_turns=0
    inputs: {<<: *actor, compaction.memory.path: ./memory_2_low/model}
  memory_2_middle:
    stage: memory
    overrides: [+world=desk_eight_facts_memory, network.slots=2, train.continue.lr=3e-3]
    inputs: *actor
  slots_2_middle:
    stage: evaluate
    label: 2 slots, lr 3e-3
    overrides: *trial
    inputs: {<<: *actor, compaction.memory.path: ./memory_2_middle/model}
  memory_2_high:
    stage: memory
    overrides: [+world=desk_eight_facts_memory, network.slots=2, train.continue.lr=1e-2]
    inputs: *actor
  slots_2_high:
    stage: evaluate
    label: 2 slots, lr 1e-2
    overrides: *trial
    inputs: {<<: *actor, compaction.memory.path: ./memory_2_high/model}

  memory_4_low:
    stage: memory
    overrides: [+world=desk_eight_facts_memory, network.slots=4, train.continue.lr=1e-3]
    inputs: *actor
  slots_4_low:
    stage: evaluate
    label: 4 slots, lr 1e-3
    overrides: *trial
    inputs: {<<: *actor, compaction.memory.path: ./memory_4_low/model}
  memory_4_middle:
    stage: memory
    overrides: [+world=desk_eight_facts_memory, network.slots=4, train.continue.lr=3e-3]
    inputs: *actor
  slots_4_middle:
    stage: evaluate
    label: 4 slots, lr 3e-3
    overrides: *trial
    inputs: {<<: *actor, compaction.memory.path: ./memory_4_middle/model}
  memory_4_high:
    stage: memory
    overrides: [+world=desk_eight_facts_memory, network.slots=4, train.continue.lr=1e-2]
    inputs: *actor
  slots_4_high:
    stage: evaluate
    label: 4 slots, lr 1e-2
    overrides: *trial
    inputs: {<<: *actor, compaction.memory.path: ./memory_4_high/model}
