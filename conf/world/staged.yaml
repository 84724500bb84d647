# @package _global_
# The world of staged files: its model, words and limits.
defaults:
  - override /model: desk_staged
  - override /tasks: desk_staged
  - override /prompts: desk

concurrency: 64
agent:
  max_steps: 30
  context_window: 224
sampling:
  max_tokens: 12
