description: >-
  Remory (arXiv 2610.11287) for GLM-5.3-Flash. The actor's own coding runs, both training phases, then an agent with and
  without the memory. Both arms have the archive. vLLM 0.24 lacks this model, so the first two steps need a server of
  yours at policy.base_url.
python: .venv-glm/bin/python
overrides: [model=glm53_flash]
steps:
  collect:
    stage: collect
    overrides:
      - tasks=swe_rebench
      - tasks.sample=4000
      - sandbox=docker
      - policy=endpoint
      - policy.base_url=???
      - policy.model=${model.path}
      - compaction=none
      - judge=none
      - filters.keep_failed=true
  memory:
    stage: memory
    overrides:
      - hardware=nodes
      - hardware.gpu_memory_gb=140
      - hardware.tokens_per_pass=2048
      - policy=endpoint
      - policy.base_url=???
      - policy.model=${model.path}
      - histories=[perfectblend,runs]
      - histories.perfectblend.min_tokens=8192  # as in the release
      - histories.runs.min_tokens=8192
      - histories.runs.cuts=16
      - histories.runs.compactions=2
      - agent.context_window=131072
      - network.layout=dflash2
      - network.layers=6
      - network.mlp=12288
      - network.heads=32
      - network.kv_heads=8
      - network.head_dim=128
    inputs: {histories.runs.source.path: ./collect}
  evaluate_summary:
    stage: evaluate
    label: Summary
    role: rival
    overrides:
      - +world=swe_bench_verified
      - tasks.name=swe_bench_verified_glm
      - policy=local
      - policy.device=auto
      - compaction=fixed
      - compaction.archive=true
      - agent.context_window=131072
      - policy.batch_tokens=1024
  evaluate:
    stage: evaluate
    label: Summary + memory
    role: method
    overrides:
      - +world=swe_bench_verified
      - tasks.name=swe_bench_verified_glm
      - policy=local
      - policy.device=auto
      - compaction=remory
      - compaction.archive=true
      - agent.context_window=131072
      - policy.batch_tokens=1024
      - compaction.memory.tokens_per_pass=1024
    inputs: {compaction.memory.path: ./memory/model}
