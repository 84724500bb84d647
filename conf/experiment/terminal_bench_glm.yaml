description: >-
  Terminal-Bench 2.1 through Harbor, with GLM-5.3-Flash and its Remory network.
caveat: >-
  These results are from Palimpsest's agent loop, in a window of 128K. The paper's are from Codex CLI, in one of 1M,
  which transformers cannot hold for this model on eight GPUs of 140 GB.
overrides:
  - model=glm53_flash
  - policy=local
  - policy.device=auto
  - policy.batch_tokens=1024
  - +world=remory_agent
  - agent.context_window=131072
  - benchmark=terminal_bench_glm
  - dataset=terminal-bench/terminal-bench-2-1
  - program=.venv-harbor/bin/harbor
  - agent.command_timeout=600
steps:
  summary: {stage: evaluate.harbor, label: Summary, role: rival, overrides: [compaction=fixed]}
  memory:
    stage: evaluate.harbor
    label: Summary + memory
    role: method
    overrides: [compaction=remory, compaction.memory.tokens_per_pass=1024]
    inputs: {compaction.memory.path: remory_glm/memory/model}
