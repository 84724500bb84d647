description: >-
  The experiment that no paper ran: learned compaction, the length gate and residual memory, each on and off. The four
  actors go on from desk_baselines (a length trigger) and desk_autocompact (their own calls), for as many steps.
caveat: >-
  Memory is trained on each final actor and used only in evaluation. It has no reconstruction phase, since these actors
  were never taught to repeat a text. "Full history" is its teacher: the actor in a window of 512, with no compaction.
steps:
  histories:
    stage: collect
    overrides: [+world=desk, tasks.split=train, tasks.seed=3, tasks.count=800, agent.context_window=512, compaction=none, judge=none]
    inputs: {model.path: desk_autocompact/base/model}

  fixed_rl:
    stage: rl
    overrides: [+world=desk_more_rl, compaction=fixed]
    inputs: {model.path: desk_baselines/grpo_rl/model}
  fixed:
    stage: evaluate
    label: Fixed
    overrides: [+world=desk_combined, compaction=fixed]
    inputs: {model.path: ./fixed_rl/model}
  fixed_network:
    stage: memory
    overrides: &memory
      - phases=[prepare,continue]
      - histories=[runs]
      - histories.runs.cuts=3
      - histories.runs.responses=recorded
      - histories.runs.turns=null
      - prompts=desk
      - concurrency=256
      - compaction.keep_turns=0
      - sampling.max_tokens=16
      - network.layers=2
      - network.block=64
      - network.slots=4
      - train.continue.batch_size=32
      - train.continue.epochs=4
      - train.continue.optimizer=muon
      - train.continue.lr=3e-3
      - train.continue.warmup_steps=10
    inputs: {model.path: ./fixed_rl/model, histories.runs.source.path: ./histories}
  fixed_memory:
    stage: evaluate
    label: Fixed + memory
    overrides: [+world=desk_combined, compaction=remory]
    inputs: {model.path: ./fixed_rl/model, compaction.memory.path: ./fixed_network/model}
  fixed_borrowed:
    stage: evaluate
    label: Fixed + another's memory
    role: control
    overrides: [+world=desk_combined, compaction=remory_borrowed]
    inputs: {model.path: ./fixed_rl/model, compaction.memory.path: ./fixed_memory}
  fixed_full:
    stage: evaluate
    label: Fixed, full history
    role: control
    overrides: [+world=desk, tasks.name=desk_combined, agent.context_window=512, compaction=none]
    inputs: {model.path: ./fixed_rl/model}

  fixed_gate_rl:
    stage: rl
    overrides: [+world=desk_more_rl, compaction=fixed, length_reward=mastery]
    inputs: {model.path: desk_baselines/grpo_rl/model}
  fixed_gate:
    stage: evaluate
    label: Fixed + gate
    overrides: [+world=desk_combined, compaction=fixed]
    inputs: {model.path: ./fixed_gate_rl/model}
  fixed_gate_network:
    stage: memory
    overrides: *memory
    inputs: {model.path: ./fixed_gate_rl/model, histories.runs.source.path: ./histories}
  fixed_gate_memory:
    stage: evaluate
    label: Fixed + gate + memory
    overrides: [+world=desk_combined, compaction=remory]
    inputs: {model.path: ./fixed_gate_rl/model, compaction.memory.path: ./fixed_gate_network/model}

  learned_rl:
    stage: rl
    overrides: [+world=desk_more_rl, compaction.fallback=false]
    inputs: {model.path: desk_autocompact/rl/model}
  learned:
    stage: evaluate
    label: Learned
    overrides: [+world=desk_combined, compaction.fallback=false]
    inputs: {model.path: ./learned_rl/model}
  learned_network:
    stage: memory
    overrides: *memory
    inputs: {model.path: ./learned_rl/model, histories.runs.source.path: ./histories}
  learned_memory:
    stage: evaluate
    label: Learned + memory
    overrides: [+world=desk_combined, compaction=remory_auto, compaction.fallback=false]
    inputs: {model.path: ./learned_rl/model, compaction.memory.path: ./learned_network/model}
  learned_borrowed:
    stage: evaluate
    label: Learned + another's memory
    role: control
    overrides: [+world=desk_combined, compaction=remory_auto_borrowed, compaction.fallback=false]
    inputs: {model.path: ./learned_rl/model, compaction.memory.path: ./learned_memory}
  learned_full:
    stage: evaluate
    label: Learned, full history
    role: control
    overrides: [+world=desk, tasks.name=desk_combined, agent.context_window=512, compaction=none]
    inputs: {model.path: ./learned_rl/model}

  learned_gate_rl:
    stage: rl
    overrides: [+world=desk_more_rl, compaction.fallback=false, length_reward=mastery]
    inputs: {model.path: desk_autocompact/rl/model}
  learned_gate:
    stage: evaluate
    label: Learned + gate
    overrides: [+world=desk_combined, compaction.fallback=false]
    inputs: {model.path: ./learned_gate_rl/model}
  learned_gate_network:
    stage: memory
    overrides: *memory
    inputs: {model.path: ./learned_gate_rl/model, histories.runs.source.path: ./histories}
  learned_gate_memory:
    stage: evaluate
    label: Learned + gate + memory
    overrides: [+world=desk_combined, compaction=remory_auto, compaction.fallback=false]
    inputs: {model.path: ./learned_gate_rl/model, compaction.memory.path: ./learned_gate_network/model}
