description: >-
  BrowseComp, with Qwen3.8-27B and its Remory network. Set tasks.search, tasks.judge.base_url and tasks.judge.model.
caveat: These results are from Palimpsest's agent loop. The paper's are from Codex CLI.
overrides:
  - model=qwen38_27b
  - policy=vllm
  - protocol=native
  - +world=remory_agent
  - tasks=browsecomp
steps:
  summary: {stage: evaluate, label: Summary, role: rival, overrides: [compaction=fixed]}
  memory:
    stage: evaluate
    label: Summary + memory
    role: method
    overrides: [compaction=remory]
    inputs: {compaction.memory.path: remory_qwen27b/memory/model}
