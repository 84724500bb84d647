description: CompactionRL's ablation, and not CompactionRL. GRPO under the same length trigger.
overrides: [model=qwen3_coder_30b, pricing=autocompact]
steps:
  rl:
    stage: rl
    overrides:
      - +world=swe_gym
      - compaction=fixed
      - compaction.keep_turns=2
      - compaction.max_compactions=3
      - train.updates_per_batch=2  # as in compactionrl_qwen30b
  evaluate:
    stage: evaluate
    label: CompactionRL's GRPO ablation
    role: rival
    overrides: [+world=swe_bench_verified, compaction=fixed, compaction.keep_turns=2, compaction.max_compactions=3]
    inputs: {model.path: ./rl/model}
