description: The mastery gate's control. As many steps, with the binary reward alone.
overrides: [model=qwen3_8b]
steps:
  rl:
    stage: rl
    overrides:
      - +world=dapo_math
      - curriculum=mastery
      - curriculum.steps={accuracy:350,compression:0,recovery:0}
  aime24:
    stage: evaluate
    label: No penalty
    role: rival
    overrides: [+world=aime, tasks=aime24]
    inputs: {model.path: ./rl/model}
  aime25:
    stage: evaluate
    label: No penalty
    role: rival
    overrides: [+world=aime, tasks=aime25]
    inputs: {model.path: ./rl/model}
