description: Three trials each of the gate and its rivals in study_sums, judged on fresh sums of the training split. Use seed=100.
steps:
  gate_1_rl:
    stage: rl
    overrides: [+world=desk_hard_sums_phases, "curriculum.steps={accuracy:8,compression:32,recovery:8}"]
    inputs: {model.path: study_sums/base/model}
  gate_1:
    stage: evaluate
    label: Gate 8+32+8
    overrides: [+world=desk_hard_sums_tuning]
    inputs: {model.path: ./gate_1_rl/model}
  gate_2_rl:
    stage: rl
    overrides: [+world=desk_hard_sums_phases, "curriculum.steps={accuracy:16,compression:24,recovery:8}"]
    inputs: {model.path: study_sums/base/model}
  gate_2:
    stage: evaluate
    label: Gate 16+24+8
    overrides: [+world=desk_hard_sums_tuning]
    inputs: {model.path: ./gate_2_rl/model}
  gate_3_rl:
    stage: rl
    overrides: [+world=desk_hard_sums_phases, "curriculum.steps={accuracy:0,compression:48,recovery:0}"]
    inputs: {model.path: study_sums/base/model}
  gate_3:
    stage: evaluate
    label: Gate 0+48+0
    overrides: [+world=desk_hard_sums_tuning]
    inputs: {model.path: ./gate_3_rl/model}
  none_1_rl:
    stage: rl
    overrides: [+world=desk_hard_sums_rl, train.lr=1e-4]
    inputs: {model.path: study_sums/base/model}
  none_1:
    stage: evaluate
    label: No penalty at lr 1e-4
    overrides: [+world=desk_hard_sums_tuning]
    inputs: {model.path: ./none_1_rl/model}
  none_2_rl:
    stage: rl
    overrides: [+world=desk_hard_sums_rl, train.lr=2e-4]
    inputs: {model.path: study_sums/base/model}
  none_2:
    stage: evaluate
    label: No penalty at lr 2e-4
    overrides: [+world=desk_hard_sums_tuning]
    inputs: {model.path: ./none_2_rl/model}
  none_3_rl:
    stage: rl
    overrides: [+world=desk_hard_sums_rl, train.lr=4e-4]
    inputs: {model.path: study_sums/base/model}
  none_3:
    stage: evaluate
    label: No penalty at lr 4e-4
    overrides: [+world=desk_hard_sums_tuning]
    inputs: {model.path: ./none_3_rl/model}
  dapo_1_rl:
    stage: rl
    overrides:
      - +world=desk_hard_sums_rl
      - length_reward=dapo_lite
      - length_reward.cap=96
      - length_reward.buffer_share=0.75
      - length_reward.factor=1
    inputs: {model.path: study_sums/base/model}
  dapo_1:
    stage: evaluate
    label: DAPO 96 / 0.75 / 1
    overrides: [+world=desk_hard_sums_tuning]
    inputs: {model.path: ./dapo_1_rl/model}
  dapo_2_rl:
    stage: rl
    overrides:
      - +world=desk_hard_sums_rl
      - length_reward=dapo_lite
      - length_reward.cap=32
      - length_reward.buffer_share=0.75
      - length_reward.factor=0.5
    inputs: {model.path: study_sums/base/model}
  dapo_2:
    stage: evaluate
    label: DAPO 32 / 0.75 / 0.5
    overrides: [+world=desk_hard_sums_tuning]
    inputs: {model.path: ./dapo_2_rl/model}
  dapo_3_rl:
    stage: rl
    overrides:
      - +world=desk_hard_sums_rl
      - length_reward=dapo_lite
      - length_reward.cap=96
      - length_reward.buffer_share=1
      - length_reward.factor=0.25
    inputs: {model.path: study_sums/base/model}
  dapo_3:
    stage: evaluate
    label: DAPO 96 / 1 / 0.25
    overrides: [+world=desk_hard_sums_tuning]
    inputs: {model.path: ./dapo_3_rl/model}
  truncation_1_rl:
    stage: rl
    overrides: [+world=desk_hard_sums_rl, length_reward=truncation, length_reward.cap=16]
    inputs: {model.path: study_sums/base/model}
  truncation_1:
    stage: evaluate
    label: Truncation at 16
    overrides: [+world=desk_hard_sums_tuning]
    inputs: {model.path: ./truncation_1_rl/model}
  truncation_2_rl:
    stage: rl
    overrides: [+world=desk_hard_sums_rl, length_reward=truncation, length_reward.cap=32]
    inputs: {model.path: study_sums/base/model}
  truncation_2:
    stage: evaluate
    label: Truncation at 32
    overrides: [+world=desk_hard_sums_tuning]
    inputs: {model.path: ./truncation_2_rl/model}
  truncation_3_rl:
    stage: rl
    overrides: [+world=desk_hard_sums_rl, length_reward=truncation, length_reward.cap=48]
    inputs: {model.path: study_sums/base/model}
  truncation_3:
    stage: evaluate
    label: Truncation at 48
    overrides: [+world=desk_hard_sums_tuning]
    inputs: {model.path: ./truncation_3_rl/model}
