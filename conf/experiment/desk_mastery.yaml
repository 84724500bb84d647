description: Mastery-gated compression of arithmetic, from random weights. `make demo` runs it.
caveat: >-
  The waste was planted: the base was taught to go over its working up to two more times. RL sees easy and hard sums,
  and never the subtractions of `unseen`.
steps:
  base:
    stage: sft
    overrides:
      - model=desk_sums
      - corpus=desk_sums
      - train.epochs=1
      - train.batch_size=32
      - train.shuffle=false  # the habit comes last
      - train.optimizer=muon
      - train.lr=5e-3
      - train.warmup_steps=10
      - train.schedule=cosine
      - until.evaluate='+world=desk_sums tasks.split=train tasks.seed=1000 tasks.count=100 trained_tasks=leave_out'
      - until.pass_rate=0.9
      - until.rounds=3
  rl:
    stage: rl
    overrides:
      - +world=desk_sums_rl
      - length_reward=mastery
      - dynamic_sampling=mix
      - dynamic_sampling.mastered_share=0.75
      - dynamic_sampling.max_refills=0
      - curriculum=mastery
      - curriculum.steps={accuracy:4,compression:16,recovery:4}
    inputs: {model.path: ./base/model}
  evaluate_base:
    stage: evaluate
    label: Before compression
    role: rival
    overrides: [+world=desk_sums]
    inputs: {model.path: ./base/model}
  evaluate:
    stage: evaluate
    label: Mastery gate
    role: method
    overrides: [+world=desk_sums]
    inputs: {model.path: ./rl/model}
