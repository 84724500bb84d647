description: The base model, whose old results are cleared at 16K, where Fixed Compaction summarises.
overrides: [model=qwen3_coder_30b, pricing=autocompact]
steps:
  evaluate:
    stage: evaluate
    label: Clearing
    role: rival
    overrides: [+world=swe_bench_verified, compaction=clearing, compaction.threshold=16384]
  polybench:
    stage: evaluate
    label: Clearing
    role: rival
    overrides: [+world=swe_polybench_verified, compaction=clearing, compaction.threshold=16384]
