description: AutoCompact's second ablation. The forced fallback fires at 16K, as Fixed Compaction does.
overrides: [model=qwen3_coder_30b, pricing=autocompact]
steps:
  evaluate:
    stage: evaluate
    label: AutoCompact at 16K
    role: control
    overrides: [+world=swe_bench_verified, compaction.threshold=16384]
    inputs: {model.path: autocompact_qwen30b/rl/model}
