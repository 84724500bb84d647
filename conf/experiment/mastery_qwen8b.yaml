description: Mastery-gated compression (arXiv 2601.06052) on math. Accuracy, compression, recovery.
overrides: [model=qwen3_8b]
steps:
  rl:
    stage: rl
    overrides: [+world=dapo_math, length_reward=mastery, curriculum=mastery]
  aime24_before:
    stage: evaluate
    label: Before compression
    role: control
    overrides: [+world=aime, tasks=aime24]
    inputs: {model.path: ./rl/after_accuracy}
  aime25_before:
    stage: evaluate
    label: Before compression
    role: control
    overrides: [+world=aime, tasks=aime25]
    inputs: {model.path: ./rl/after_accuracy}
  aime24:
    stage: evaluate
    label: Mastery gate
    role: method
    overrides: [+world=aime, tasks=aime24]
    inputs: {model.path: ./rl/model}
  aime25:
    stage: evaluate
    label: Mastery gate
    role: method
    overrides: [+world=aime, tasks=aime25]
    inputs: {model.path: ./rl/model}
