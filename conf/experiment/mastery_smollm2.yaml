description: GRPO with SmolLM2-135M on a CPU, with no penalty and with the mastery gate, on arithmetic in plain English.
caveat: RL sees sums and products, and never stories or differences. A reply that is cut off at 128 tokens is wrong.
overrides: [model=smollm2, tasks=arithmetic, sampling.temperature=0.7, sampling.max_tokens=128, agent.context_window=256]
steps:
  none_rl:
    stage: rl
    overrides: [+world=arithmetic_rl]
  rl:
    stage: rl
    overrides: [+world=arithmetic_rl, length_reward=mastery]
  before:
    stage: evaluate
    label: Before compression
    role: control
    overrides: [concurrency=64]
  none:
    stage: evaluate
    label: No penalty
    role: rival
    overrides: [concurrency=64]
    inputs: {model.path: ./none_rl/model}
  evaluate:
    stage: evaluate
    label: Mastery gate
    role: method
    margins: {pass_rate: 0.05, length: 0.1}
    overrides: [concurrency=64]
    inputs: {model.path: ./rl/model}
