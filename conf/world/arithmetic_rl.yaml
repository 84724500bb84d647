# @package _global_
# What both runs of mastery_smollm2 share.
tasks:
  subsets: {stories: null, differences: null}
train:
  steps: 30
  lr: 1.0e-5
  warmup_steps: 2
validation:
  share: 0
hardware:
  tokens_per_pass: 2048
short_answer_tokens: 4
