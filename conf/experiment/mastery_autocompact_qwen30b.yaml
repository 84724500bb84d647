description: >-
  The mastery gate on the AutoCompact model, a pairing that neither paper tried. Summaries count as length. Its control
  trains for as many more steps with no gate.
overrides: [model=qwen3_coder_30b, pricing=autocompact, compaction=auto]
steps:
  rl:
    stage: rl
    overrides:
      - +world=swe_gym_mastery
      - length_reward=mastery
      - curriculum.steps={accuracy:0,compression:100,recovery:25}
    inputs: {model.path: autocompact_qwen30b/rl/model}
  evaluate:
    stage: evaluate
    label: AutoCompact + mastery gate
    role: method
    against: [AutoCompact + as much more RL]
    overrides: [+world=swe_bench_verified]
    inputs: {model.path: ./rl/model}
  control_rl:
    stage: rl
    overrides:
      - +world=swe_gym_mastery
      - curriculum.steps={accuracy:125,compression:0,recovery:0}
    inputs: {model.path: autocompact_qwen30b/rl/model}
  control:
    stage: evaluate
    label: AutoCompact + as much more RL
    role: control
    overrides: [+world=swe_bench_verified]
    inputs: {model.path: ./control_rl/model}
