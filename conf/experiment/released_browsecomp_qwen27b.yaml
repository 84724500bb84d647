description: >-
  BrowseComp, with Qwen3.8-27B, its authors' Remory network and no training. Set tasks.search, tasks.judge.base_url and
  tasks.judge.model.
caveat: These results are from Palimpsest's agent loop. The paper's are from Codex CLI.
overrides:
  - model=qwen38_27b
  - policy=vllm
  - protocol=native
  - prompts=released
  - +world=remory_agent
  - tasks=browsecomp
  - tasks.name=released_browsecomp
steps:
  summary: {stage: evaluate, label: Summary, role: rival, overrides: [compaction=fixed]}
  memory:
    stage: evaluate
    label: Summary + memory
    role: method
    overrides:
      - compaction=remory
      - compaction.memory.path=mocoV3/Qwen3.8-27B-REMORY-1.9B
      - compaction.memory.revision=42f1e7011a75989909d1a28673e6f206f1dee791
