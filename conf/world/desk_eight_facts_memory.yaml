# @package _global_
# The training of a memory network for the eight facts.
defaults:
  - override /passages: desk_eight_facts
  - override /histories: [desk_eight_facts]
  - override /prompts: desk

concurrency: 256
prompts:
  summary_request: keep-2
compaction:
  keep_turns: 0
sampling:
  temperature: 0
  max_tokens: 12
network:
  layers: 2
  block: 64
train:
  reconstruct:
    batch_size: 32
    ascending: true
    optimizer: muon
    lr: 3.0e-3
    warmup_steps: 10
  continue:
    batch_size: 32
    epochs: 12  # at most
    min_gain: 0.05
    patience: 6  # the loss falls in stairs
validation:
  every: 100
  max_tasks: 200
