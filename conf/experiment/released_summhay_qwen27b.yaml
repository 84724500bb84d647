description: >-
  SummHay in Remory's four conditions, with its authors' networks for Qwen3.8-27B and no training. Set judge.base_url
  and judge.model.
overrides: [model=qwen38_27b, policy.device=auto, judge=endpoint, tasks.name=released_summhay]
steps:
  raw: {stage: evaluate.summhay, role: control, overrides: [condition=raw]}
  summary: {stage: evaluate.summhay, role: rival, overrides: [condition=summary]}
  memory:  # the revision that has the paper's layout and size
    stage: evaluate.summhay
    role: method
    overrides:
      - condition=memory
      - compaction.memory.path=mocoV3/Qwen3.8-27B-REMORY-1.9B
      - compaction.memory.revision=42f1e7011a75989909d1a28673e6f206f1dee791
  memory_dflash2:
    stage: evaluate.summhay
    label: Summary + memory, DFlash-2
    role: method
    overrides:
      - condition=memory
      - compaction.memory.path=mocoV3/Qwen3.8-27B-REMORY-1.9B
      - compaction.memory.revision=f24de2ac3996da36678cd5d196a7dc0dbbc3aa34
  summary_plus:
    stage: evaluate.summhay
    role: rival
    overrides: [condition=summary_plus]
    inputs: {compaction.path: ./memory}
