description: CompactionRL (arXiv 2607.05378). PPO with a critic, under a length trigger.
overrides: [model=qwen3_coder_30b, pricing=autocompact]
steps:
  rl:
    stage: rl
    overrides:
      - +world=swe_gym
      - compaction=fixed
      - compaction.keep_turns=2
      - compaction.max_compactions=3
      - algorithm=compactionrl
      - repeats=1
      - train.batch_size=512  # as many rollouts as AutoCompact's 64 x 8
      - train.lr=2e-6
      - train.steps=150
      - train.updates_per_batch=2  # ours: with one, the paper's clip would never bind
      - train.clip_low=0.2
      - train.clip_high=0.2
      - critic.lr=3e-6
      - critic.warmup_steps=50
      - hardware.host_memory_gb=2048  # for the actor's optimizer and the critic's
  evaluate:
    stage: evaluate
    label: CompactionRL
    role: rival
    overrides: [+world=swe_bench_verified, compaction=fixed, compaction.keep_turns=2, compaction.max_compactions=3]
    inputs: {model.path: ./rl/model}
  polybench:
    stage: evaluate
    label: CompactionRL
    role: rival
    overrides: [+world=swe_polybench_verified, compaction=fixed, compaction.keep_turns=2, compaction.max_compactions=3]
    inputs: {model.path: ./rl/model}
