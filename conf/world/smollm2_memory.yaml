# @package _global_
# The training of a small memory network for SmolLM2-135M, on a CPU.
defaults:
  - override /model: smollm2
  - override /passages: files
  - override /histories: [runs]

passages:
  max_tokens: 24
histories:
  runs:
    keep_task: false
sampling:
  max_tokens: 48
  temperature: 0.7
compaction:
  keep_turns: 0
  summary_tokens: 96
prompts:
  summary_request: Say in one short sentence what has happened so far.  # or it never ends
network:
  layers: 2
  block: 32
  slots: 4
train:
  reconstruct:
    batch_size: 8
    max_steps: 200
    optimizer: muon
    lr: 1.0e-3
    warmup_steps: 4
