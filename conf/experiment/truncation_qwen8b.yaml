description: Hard truncation. Training rollouts are cut off at 8K tokens.
overrides: [model=qwen3_8b]
steps:
  rl:
    stage: rl
    overrides: [+world=dapo_math, length_reward=truncation, length_reward.cap=8192, curriculum=mastery]
  aime24:
    stage: evaluate
    label: Hard truncation
    role: rival
    overrides: [+world=aime, tasks=aime24]
    inputs: {model.path: ./rl/model}
  aime25:
    stage: evaluate
    label: Hard truncation
    role: rival
    overrides: [+world=aime, tasks=aime25]
    inputs: {model.path: ./rl/model}
