description: AutoCompact before RL.
overrides: [model=qwen3_coder_30b, pricing=autocompact]
steps:
  evaluate:
    stage: evaluate
    label: AutoCompact-SFT
    role: control
    overrides: [+world=swe_bench_verified]
    inputs: {model.path: autocompact_qwen30b/sft/model}
  polybench:
    stage: evaluate
    label: AutoCompact-SFT
    role: control
    overrides: [+world=swe_polybench_verified]
    inputs: {model.path: autocompact_qwen30b/sft/model}
