description: The base model, made to summarise at 16K.
overrides: [model=qwen3_coder_30b, pricing=autocompact]
steps:
  evaluate:
    stage: evaluate
    label: Fixed Compaction
    role: rival
    overrides: [+world=swe_bench_verified, compaction=fixed]
  polybench:
    stage: evaluate
    label: Fixed Compaction
    role: rival
    overrides: [+world=swe_polybench_verified, compaction=fixed]
