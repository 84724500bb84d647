description: >-
  AutomationBench through the gateway, with Qwen3.8-27B and its Remory network.
caveat: These results are from AutomationBench's own loop, through Palimpsest's gateway. The paper's are from Codex CLI.
overrides:
  - model=qwen38_27b
  - policy=vllm
  - protocol=native
  - +world=remory_agent
  - program=.venv-automationbench/bin/auto-bench
  - repeats=5
steps:
  summary: {stage: evaluate.automationbench, label: Summary, role: rival, overrides: [compaction=fixed]}
  memory:
    stage: evaluate.automationbench
    label: Summary + memory
    role: method
    overrides: [compaction=remory]
    inputs: {compaction.memory.path: remory_qwen27b/memory/model}
