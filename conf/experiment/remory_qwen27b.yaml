description: >-
  Remory (arXiv 2610.11287) for Qwen3.8-27B. The actor's own coding runs, both training phases, then an agent with and
  without the memory. Both arms have the archive.
overrides: [model=qwen38_27b]
steps:
  collect:
    stage: collect
    overrides:
      - tasks=swe_rebench
      - tasks.sample=4000
      - sandbox=docker
      - policy=vllm
      - concurrency=64
      - compaction=none
      - judge=none
      - filters.keep_failed=true
  memory:
    stage: memory
    overrides:
      - hardware=node
      - policy=vllm
      - histories=[perfectblend,runs]
      - histories.perfectblend.min_tokens=8192  # as in the release
      - histories.runs.min_tokens=8192
      - histories.runs.cuts=16
      - histories.runs.compactions=2
      - agent.context_window=131072
      - network.layout=dflash
      - network.layers=5
      - network.mlp=17408
      - network.heads=32
      - network.kv_heads=8
      - network.head_dim=128
    inputs: {histories.runs.source.path: ./collect}
  evaluate_summary:
    stage: evaluate
    label: Summary
    role: rival
    overrides: [+world=swe_bench_verified, tasks.name=swe_bench_verified_qwen27b, compaction=fixed, compaction.archive=true]
  evaluate:
    stage: evaluate
    label: Summary + memory
    role: method
    overrides: [+world=swe_bench_verified, tasks.name=swe_bench_verified_qwen27b, compaction=remory, compaction.archive=true]
    inputs: {compaction.memory.path: ./memory/model}
  first_actions:
    stage: evaluate.branch
    label: Remory
    overrides: [policy.device=auto, judge=endpoint, compaction=remory, compaction.archive=true]
    inputs: {source.path: ./evaluate_summary, compaction.memory.path: ./memory/model}
