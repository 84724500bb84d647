# @package _global_
# The same rollouts with the curriculum: 48 steps, and 7 validations that each draw as many as two steps.
defaults:
  - desk_hard_sums_rl
  - override /length_reward: mastery
  - override /curriculum: mastery
  - _self_

trained_tasks: allow  # some easy validation sums were among the lessons. Leaving them out would change the count
train:
  steps: null
validation:
  every: 8
  share: 0.25
  max_tasks: 256
