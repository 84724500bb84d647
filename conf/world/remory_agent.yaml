# @package _global_
# Remory's agent runs: the archive in both arms, and uncached prices. The trigger is ours. The arms are the same until
# it fires, and few of our rollouts come near the window's end.
agent:
  context_window: 262144
compaction:
  archive: true
  threshold: 32768
pricing:
  cache: none
sampling:
  max_tokens: 16384
