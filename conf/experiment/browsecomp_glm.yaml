description: >-
  BrowseComp, with GLM-5.3-Flash and its Remory network. Set tasks.search, tasks.judge.base_url and tasks.judge.model.
caveat: >-
  These results are from Palimpsest's agent loop, in a window of 128K. The paper's are from Codex CLI, in one of 1M,
  which transformers cannot hold for this model on eight GPUs of 140 GB.
python: .venv-glm/bin/python
overrides:
  - model=glm53_flash
  - policy=local
  - policy.device=auto
  - policy.batch_tokens=1024
  - +world=remory_agent
  - agent.context_window=131072
  - tasks=browsecomp
  - tasks.name=browsecomp_glm
steps:
  summary: {stage: evaluate, label: Summary, role: rival, overrides: [compaction=fixed]}
  memory:
    stage: evaluate
    label: Summary + memory
    role: method
    overrides: [compaction=remory, compaction.memory.tokens_per_pass=1024]
    inputs: {compaction.memory.path: remory_glm/memory/model}
