description: The mastery gate's control and baselines, for as many steps, from the base model of desk_mastery.
steps:
  none_rl:
    stage: rl
    overrides: [+world=desk_sums_rl, train.steps=24, validation.every=24]
    inputs: {model.path: desk_mastery/base/model}
  none:
    stage: evaluate
    label: No penalty
    role: rival
    overrides: [+world=desk_sums]
    inputs: {model.path: ./none_rl/model}
  dapo_lite_rl:
    stage: rl
    overrides: [+world=desk_sums_rl, train.steps=24, validation.every=24, length_reward=dapo_lite]
    inputs: {model.path: desk_mastery/base/model}
  dapo_lite:
    stage: evaluate
    label: DAPO-lite
    role: rival
    overrides: [+world=desk_sums]
    inputs: {model.path: ./dapo_lite_rl/model}
  dapo_heavy_rl:
    stage: rl
    overrides: [+world=desk_sums_rl, train.steps=24, validation.every=24, length_reward=dapo_heavy]
    inputs: {model.path: desk_mastery/base/model}
  dapo_heavy:
    stage: evaluate
    label: DAPO-heavy
    role: rival
    overrides: [+world=desk_sums]
    inputs: {model.path: ./dapo_heavy_rl/model}
  truncation_rl:
    stage: rl
    overrides: [+world=desk_sums_rl, train.steps=24, validation.every=24, length_reward=truncation, length_reward.cap=16]
    inputs: {model.path: desk_mastery/base/model}
  truncation:
    stage: evaluate
    label: Hard truncation
    role: rival
    overrides: [+world=desk_sums]
    inputs: {model.path: ./truncation_rl/model}
