description: SummHay in Remory's four conditions. Set judge.base_url and judge.model.
overrides: [model=qwen38_27b, policy.device=auto, judge=endpoint]
steps:
  raw: {stage: evaluate.summhay, role: control, overrides: [condition=raw]}
  summary: {stage: evaluate.summhay, role: rival, overrides: [condition=summary]}
  memory:
    stage: evaluate.summhay
    role: method
    overrides: [condition=memory]
    inputs: {compaction.memory.path: remory_qwen27b/memory/model}
  summary_plus:
    stage: evaluate.summhay
    role: rival
    overrides: [condition=summary_plus]
    inputs: {compaction.path: ./memory}
