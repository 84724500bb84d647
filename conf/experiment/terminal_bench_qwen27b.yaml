description: >-
  Terminal-Bench 2.1 through Harbor, with Qwen3.8-27B and its Remory network.
caveat: These results are from Palimpsest's agent loop. The paper's are from Codex CLI.
overrides:
  - model=qwen38_27b
  - policy=vllm
  - protocol=native
  - +world=remory_agent
  - benchmark=terminal_bench
  - dataset=terminal-bench/terminal-bench-2-1
  - program=.venv-harbor/bin/harbor
  - policy.program=.venv/bin/vllm
  - agent.command_timeout=600
steps:
  summary: {stage: evaluate.harbor, label: Summary, role: rival, overrides: [compaction=fixed]}
  memory:
    stage: evaluate.harbor
    label: Summary + memory
    role: method
    overrides: [compaction=remory]
    inputs: {compaction.memory.path: remory_qwen27b/memory/model}
