description: >-
  The mastery paper's over-compression. From where mastery_qwen8b begins to compress, the gate stays on for three times
  as long, with no stop rule and no recovery. Its curves show whether the model learns to fail on purpose.
overrides: [model=qwen3_8b]
steps:
  rl:
    stage: rl
    overrides: [+world=dapo_math, length_reward=mastery, train.steps=600, asynchrony.max_staleness=0]
    inputs: {model.path: mastery_qwen8b/rl/after_accuracy}
  aime24:
    stage: evaluate
    label: Gate left on
    role: control
    overrides: [+world=aime, tasks=aime24]
    inputs: {model.path: ./rl/model}
  aime25:
    stage: evaluate
    label: Gate left on
    role: control
    overrides: [+world=aime, tasks=aime25]
    inputs: {model.path: ./rl/model}
