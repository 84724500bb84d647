description: The mastery paper's transfer table. The model that was compressed on math, on everything else.
overrides: [model=qwen3_8b]
steps:
  code_before:
    stage: evaluate
    label: Before compression
    role: rival
    overrides: [+world=questions, tasks=livecodebench]
    inputs: {model.path: mastery_qwen8b/rl/after_accuracy}
  code:
    stage: evaluate
    label: Mastery gate
    role: method
    overrides: [+world=questions, tasks=livecodebench]
    inputs: {model.path: mastery_qwen8b/rl/model}
  instructions_before:
    stage: evaluate
    label: Before compression
    role: rival
    overrides: [+world=questions, tasks=ifeval]
    inputs: {model.path: mastery_qwen8b/rl/after_accuracy}
  instructions:
    stage: evaluate
    label: Mastery gate
    role: method
    overrides: [+world=questions, tasks=ifeval]
    inputs: {model.path: mastery_qwen8b/rl/model}
  knowledge_before:
    stage: evaluate
    label: Before compression
    role: rival
    overrides: [+world=questions, tasks=mmlu_redux]
    inputs: {model.path: mastery_qwen8b/rl/after_accuracy}
  knowledge:
    stage: evaluate
    label: Mastery gate
    role: method
    overrides: [+world=questions, tasks=mmlu_redux]
    inputs: {model.path: mastery_qwen8b/rl/model}
  logic_before:
    stage: evaluate
    label: Before compression
    role: rival
    overrides: [+world=questions, tasks=lsat_logic]
    inputs: {model.path: mastery_qwen8b/rl/after_accuracy}
  logic:
    stage: evaluate
    label: Mastery gate
    role: method
    overrides: [+world=questions, tasks=lsat_logic]
    inputs: {model.path: mastery_qwen8b/rl/model}
  swe_before:
    stage: evaluate
    label: Before compression
    role: rival
    overrides: &swe
      - +world=swe_bench_verified
      - tasks.name=swe_bench_verified_qwen8b
      - agent.context_window=32768
      - compaction=fixed  # or the window would end most rollouts, and shorter reasoning would mean more rounds
      - must_compact=false
      - sampling.max_tokens=8192
    inputs: {model.path: mastery_qwen8b/rl/after_accuracy}
  swe:
    stage: evaluate
    label: Mastery gate
    role: method
    overrides: *swe
    inputs: {model.path: mastery_qwen8b/rl/model}
