# @package _global_
label: Summary + memory
compaction:
  _target_: evaluate.summhay.conditions.Summary
  memory:
    _target_: memory.compaction.Remory
    path: ???  # model/ of a `memory` run, or a released network: its folder, or its name on the hub
