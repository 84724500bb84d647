description: AutoCompact's first ablation. The trained model's calls do nothing.
overrides: [model=qwen3_coder_30b, pricing=autocompact]
steps:
  evaluate:
    stage: evaluate
    label: AutoCompact, calls ignored
    role: control
    overrides: [+world=swe_bench_verified, compaction=ignored]
    inputs: {model.path: autocompact_qwen30b/rl/model}
