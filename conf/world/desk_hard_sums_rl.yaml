# @package _global_
# What every row of the study of easy and hard sums is trained with: 62 steps of 128 rollouts, and no validation.
defaults: [desk_hard_sums, _self_]

tasks:
  count: 1000
short_answer_tokens: 6
train:
  steps: 62
  batch_size: 16
  lr: 2.0e-4
validation:
  share: 0
