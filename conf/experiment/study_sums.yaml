description: The mastery gate against its rivals, on easy sums that are mastered and hard ones that are not.
caveat: >-
  Padding and guessing were planted in the base, and its training was stopped before it had learned the hard sums.
  Every row may draw as many rollouts, validation included.
steps:
  base:
    stage: sft
    overrides:
      - model=desk_sums
      - corpus=desk_hard_sums
      - train.epochs=1
      - train.batch_size=32
      - train.shuffle=false  # the habits come later
      - train.optimizer=muon
      - train.lr=5e-3
      - train.warmup_steps=10
      - train.schedule=cosine
      - validation.share=0
      - until.evaluate='+world=desk_hard_sums_tuning tasks.seed=1000 tasks.count=200 tasks.subsets.easy=null'
      - until.pass_rate=0.5
      - until.from_step=300
      - until.every=25
      - until.rounds=2
  before:
    stage: evaluate
    label: Before compression
    role: control
    overrides: [+world=desk_hard_sums]
    inputs: {model.path: ./base/model}
  gate_rl:
    stage: rl
    overrides: [+world=desk_hard_sums_phases, "curriculum.steps={accuracy:16,compression:24,recovery:8}"]
    inputs: {model.path: ./base/model}
  gate:
    stage: evaluate
    label: Mastery gate
    role: method
    margins: {pass_rate: 0.03, length: 0.10}
    overrides: [+world=desk_hard_sums]
    inputs: {model.path: ./gate_rl/model}
  none_rl:
    stage: rl
    overrides: [+world=desk_hard_sums_rl, train.lr=4e-4]
    inputs: {model.path: ./base/model}
  none:
    stage: evaluate
    label: No penalty
    role: rival
    overrides: [+world=desk_hard_sums]
    inputs: {model.path: ./none_rl/model}
  dapo_rl:
    stage: rl
    overrides:
      - +world=desk_hard_sums_rl
      - length_reward=dapo_lite
      - length_reward.cap=96
      - length_reward.buffer_share=1
      - length_reward.factor=0.25
    inputs: {model.path: ./base/model}
  dapo:
    stage: evaluate
    label: DAPO
    role: rival
    overrides: [+world=desk_hard_sums]
    inputs: {model.path: ./dapo_rl/model}
  truncation_above_rl:
    stage: rl
    overrides: [+world=desk_hard_sums_rl, length_reward=truncation, length_reward.cap=48]
    inputs: {model.path: ./base/model}
  truncation_above:
    stage: evaluate
    label: Truncation above
    role: rival
    overrides: [+world=desk_hard_sums]
    inputs: {model.path: ./truncation_above_rl/model}
  truncation_below_rl:
    stage: rl
    overrides: [+world=desk_hard_sums_rl, length_reward=truncation, length_reward.cap=16]
    inputs: {model.path: ./base/model}
  truncation_below:
    stage: evaluate
    label: Truncation below
    role: rival
    overrides: [+world=desk_hard_sums]
    inputs: {model.path: ./truncation_below_rl/model}
  no_stop_rl:
    stage: rl
    overrides: [+world=desk_hard_sums_rl, length_reward=mastery]
    inputs: {model.path: ./base/model}
  no_stop:
    stage: evaluate
    label: Gate with no stop rule
    role: control
    overrides: [+world=desk_hard_sums]
    inputs: {model.path: ./no_stop_rl/model}
  always_open_rl:
    stage: rl
    overrides: [+world=desk_hard_sums_rl, length_reward=mastery, length_reward.always_open=true]
    inputs: {model.path: ./base/model}
  always_open:
    stage: evaluate
    label: Gate always open
    role: control
    overrides: [+world=desk_hard_sums]
    inputs: {model.path: ./always_open_rl/model}
