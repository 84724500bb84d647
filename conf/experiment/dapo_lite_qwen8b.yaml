description: DAPO's overlong penalty, over the last quarter of the token limit.
overrides: [model=qwen3_8b]
steps:
  rl:
    stage: rl
    overrides: [+world=dapo_math, length_reward=dapo_lite, curriculum=mastery]
  aime24:
    stage: evaluate
    label: DAPO-lite
    role: rival
    overrides: [+world=aime, tasks=aime24]
    inputs: {model.path: ./rl/model}
  aime25:
    stage: evaluate
    label: DAPO-lite
    role: rival
    overrides: [+world=aime, tasks=aime25]
    inputs: {model.path: ./rl/model}
