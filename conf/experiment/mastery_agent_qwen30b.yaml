description: The mastery paper's agent run. The gate counts the tokens of every round.
overrides: [model=qwen3_coder_30b, pricing=autocompact, compaction=none]
steps:
  rl:
    stage: rl
    overrides:
      - +world=swe_gym_mastery
      - length_reward=mastery
      - curriculum.steps={accuracy:50,compression:100,recovery:25}
  evaluate_before:
    stage: evaluate
    label: Agent before compression
    role: rival
    overrides: [+world=swe_bench_verified, tasks.name=swe_bench_verified_agent]
    inputs: {model.path: ./rl/after_accuracy}
  evaluate:
    stage: evaluate
    label: Agent with the gate
    role: method
    overrides: [+world=swe_bench_verified, tasks.name=swe_bench_verified_agent]
    inputs: {model.path: ./rl/model}
