description: >-
  BrowseComp, with GLM-5.3-Flash, its authors' released encoder and no training. Set tasks.search, tasks.judge.base_url
  and tasks.judge.model.
caveat: >-
  The released encoder has 1.24B parameters and reads no summary, where the paper's network has 1.502B. These results
  are from Palimpsest's agent loop, in a window of 128K. The paper's are from Codex CLI, in one of 1M.
python: .venv-glm/bin/python
overrides:
  - model=glm53_flash
  - policy=local
  - policy.device=auto
  - policy.batch_tokens=1024
  - +world=remory_agent
  - agent.context_window=131072
  - tasks=browsecomp
  - tasks.name=released_browsecomp_glm
steps:
  summary: {stage: evaluate, label: Summary, role: rival, overrides: [compaction=fixed]}
  memory:
    stage: evaluate
    label: Summary + memory
    role: method
    overrides:
      - compaction=remory
      - compaction.memory.path=mocoV3/GLM-5.3-Flash-REMORY-1.24B
      - compaction.memory.revision=532390e5b72f5eddf7edec60afa26138aff009ef
      - compaction.memory.tokens_per_pass=1024
