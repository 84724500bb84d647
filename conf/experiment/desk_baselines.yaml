description: The paper's other baselines in the desk world, from the base model of desk_autocompact.
steps:
  selfcompact:
    stage: evaluate
    label: SelfCompact
    role: rival
    overrides: [+world=desk, compaction=selfcompact, compaction.keep_turns=0, compaction.first_round=2, compaction.min_tokens=48]
    inputs: {model.path: desk_autocompact/base/model}
  compressor_collect:
    stage: collect
    overrides:
      - +world=desk
      - tasks.split=train
      - tasks.count=40
      - agent.context_window=512
      - compaction=none
      - judge=none
      - insertion=swe_compressor
      - insertion.growth_tokens=80
      - insertion.min_turns=2
      - insertion.compaction.keep_turns=0
    inputs: {model.path: desk_autocompact/base/model}
  compressor_sft:
    stage: sft
    overrides: [train.lr=3e-4, validation.share=0.1]
    inputs: {model.path: desk_autocompact/base/model, data.path: ./compressor_collect}
  compressor:
    stage: evaluate
    label: SWE-Compressor
    role: rival
    overrides: [+world=desk, compaction.keep_turns=0, compaction.fallback=false]
    inputs: {model.path: ./compressor_sft/model}
  compactionrl_rl:
    stage: rl
    overrides:
      - +world=desk
      - tasks.split=train
      - compaction=fixed
      - compaction.keep_turns=0
      - compaction.max_compactions=3
      - algorithm=compactionrl
      - critic.lr=3e-4
      - critic.warmup_steps=3
      - repeats=1
      - train.batch_size=64
      - train.steps=13
      - train.lr=2e-4
      - validation.share=0
    inputs: {model.path: desk_autocompact/base/model}
  compactionrl:
    stage: evaluate
    label: CompactionRL
    role: rival
    overrides: [+world=desk, compaction=fixed, compaction.keep_turns=0, compaction.max_compactions=3]
    inputs: {model.path: ./compactionrl_rl/model}
  grpo_rl:
    stage: rl
    overrides:
      - +world=desk
      - tasks.split=train
      - compaction=fixed
      - compaction.keep_turns=0
      - compaction.max_compactions=3
      - train.steps=10
      - train.lr=2e-4
      - validation.share=0
    inputs: {model.path: desk_autocompact/base/model}
  grpo:
    stage: evaluate
    label: CompactionRL's GRPO ablation
    role: rival
    overrides: [+world=desk, compaction=fixed, compaction.keep_turns=0, compaction.max_compactions=3]
    inputs: {model.path: ./grpo_rl/model}
