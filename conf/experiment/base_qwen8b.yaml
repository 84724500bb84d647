description: The reasoning model before any RL.
overrides: [model=qwen3_8b]
steps:
  aime24:
    stage: evaluate
    label: Before RL
    role: control
    overrides: [+world=aime, tasks=aime24]
  aime25:
    stage: evaluate
    label: Before RL
    role: control
    overrides: [+world=aime, tasks=aime25]
