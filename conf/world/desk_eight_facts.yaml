# @package _global_
# Eight facts and a question. Any compaction comes between the two.
defaults:
  - override /model: desk_eight_facts
  - override /tasks: desk_eight_facts
  - override /prompts: desk

concurrency: 64
agent:
  max_steps: 3
  context_window: 128
sampling:
  temperature: 0
  max_tokens: 12
prompts:
  summary_request: keep-2
