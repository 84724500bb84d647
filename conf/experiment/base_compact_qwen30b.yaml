description: The base model, offered compact() and never made to use it. The paper says that its Base seldom did.
overrides: [model=qwen3_coder_30b, pricing=autocompact, compaction=auto, compaction.fallback=false, must_compact=false]
steps:
  evaluate:
    stage: evaluate
    label: Base with compact()
    role: rival
    overrides: [+world=swe_bench_verified]
  polybench:
    stage: evaluate
    label: Base with compact()
    role: rival
    overrides: [+world=swe_polybench_verified]
