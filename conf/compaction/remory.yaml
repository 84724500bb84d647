# A length trigger, and a memory after each summary (arXiv 2610.11287).
defaults: [fixed, _self_]

memory:
  _target_: memory.compaction.Remory
  path: ???  # model/ of a `memory` run, or a released network: its folder, or its name on the hub
