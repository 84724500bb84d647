description: SelfCompact (arXiv 2606.23525). The base model is asked every two rounds whether to compact.
overrides: [model=qwen3_coder_30b, pricing=autocompact]
steps:
  evaluate:
    stage: evaluate
    label: SelfCompact
    role: rival
    overrides: [+world=swe_bench_verified, compaction=selfcompact]
  polybench:
    stage: evaluate
    label: SelfCompact
    role: rival
    overrides: [+world=swe_polybench_verified, compaction=selfcompact]
