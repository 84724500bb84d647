description: Observation masking (arXiv 2508.21433). The base model keeps its last ten results, and older ones go ten at a time.
overrides: [model=qwen3_coder_30b, pricing=autocompact]
steps:
  evaluate:
    stage: evaluate
    label: Masking
    role: rival
    overrides: [+world=swe_bench_verified, compaction=masking]
  polybench:
    stage: evaluate
    label: Masking
    role: rival
    overrides: [+world=swe_polybench_verified, compaction=masking]
