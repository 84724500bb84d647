description: The base model with masking, made to summarise when the masked context reaches 32K.
overrides: [model=qwen3_coder_30b, pricing=autocompact]
steps:
  evaluate:
    stage: evaluate
    label: Hybrid
    role: rival
    overrides: [+world=swe_bench_verified, compaction=hybrid]
  polybench:
    stage: evaluate
    label: Hybrid
    role: rival
    overrides: [+world=swe_polybench_verified, compaction=hybrid]
