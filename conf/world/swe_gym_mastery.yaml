# @package _global_
# The mastery paper's RL for an agent: swe_gym, with DAPO's settings and the curriculum.
defaults:
  - swe_gym
  - _self_
  - override /dynamic_sampling: mix
  - override /curriculum: mastery

short_answer_tokens: 512
train:
  updates_per_batch: 2  # of 32 prompts, as DAPO's are
  clip_low: 0.2
  clip_high: 0.28
validation:
  every: 5
  repeats: 4
