description: The base model, with no compaction.
overrides: [model=qwen3_coder_30b, pricing=autocompact]
steps:
  evaluate:
    stage: evaluate
    label: Base
    role: rival
    overrides: [+world=swe_bench_verified, compaction=none]
  polybench:
    stage: evaluate
    label: Base
    role: rival
    overrides: [+world=swe_polybench_verified, compaction=none]
