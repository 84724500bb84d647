# @package _global_
# Easy and hard sums.
defaults:
  - override /model: desk_sums
  - override /tasks: desk_hard_sums

concurrency: 256
sampling:
  max_tokens: 96  # the longest lesson has 88
