description: SWE-Compressor (arXiv 2512.22087). Calls are inserted into successful runs, offline, for SFT.
overrides: [model=qwen3_coder_30b]
steps:
  collect:
    stage: collect
    overrides:
      - tasks=swe_rebench
      - sandbox=docker
      - policy=vllm
      - pricing=autocompact
      - concurrency=64
      - tasks.sample=400
      - repeats=4
      - compaction=none
      - judge=none
      - insertion=swe_compressor
  sft:
    stage: sft
    overrides: [hardware=node, train.epochs=2, train.lr=5e-7, train.batch_size=8, validation.share=0.05]
    inputs: {data.path: ./collect}
  evaluate:
    stage: evaluate
    label: SWE-Compressor
    role: rival
    overrides: [+world=swe_bench_verified, pricing=autocompact]
    inputs: {model.path: ./sft/model}
  polybench:
    stage: evaluate
    label: SWE-Compressor
    role: rival
    overrides: [+world=swe_polybench_verified, pricing=autocompact]
    inputs: {model.path: ./sft/model}
