description: The mastery paper's transfer table. The model that was compressed as an agent, on the sets with no agent.
overrides: [model=qwen3_coder_30b, compaction=auto, pricing=autocompact]
steps:
  aime24_before:
    stage: evaluate
    label: Agent before compression
    role: rival
    overrides: [+world=aime, tasks=aime24, tasks.name=aime24_qwen30b]
    inputs: {model.path: mastery_agent_qwen30b/rl/after_accuracy}
  aime24:
    stage: evaluate
    label: Agent with the gate
    role: method
    overrides: [+world=aime, tasks=aime24, tasks.name=aime24_qwen30b]
    inputs: {model.path: mastery_agent_qwen30b/rl/model}
  aime25_before:
    stage: evaluate
    label: Agent before compression
    role: rival
    overrides: [+world=aime, tasks=aime25, tasks.name=aime25_qwen30b]
    inputs: {model.path: mastery_agent_qwen30b/rl/after_accuracy}
  aime25:
    stage: evaluate
    label: Agent with the gate
    role: method
    overrides: [+world=aime, tasks=aime25, tasks.name=aime25_qwen30b]
    inputs: {model.path: mastery_agent_qwen30b/rl/model}
  code_before:
    stage: evaluate
    label: Agent before compression
    role: rival
    overrides: [+world=questions, tasks=livecodebench, tasks.name=livecodebench_qwen30b]
    inputs: {model.path: mastery_agent_qwen30b/rl/after_accuracy}
  code:
    stage: evaluate
    label: Agent with the gate
    role: method
    overrides: [+world=questions, tasks=livecodebench, tasks.name=livecodebench_qwen30b]
    inputs: {model.path: mastery_agent_qwen30b/rl/model}
  instructions_before:
    stage: evaluate
    label: Agent before compression
    role: rival
    overrides: [+world=questions, tasks=ifeval, tasks.name=ifeval_qwen30b]
    inputs: {model.path: mastery_agent_qwen30b/rl/after_accuracy}
  instructions:
    stage: evaluate
    label: Agent with the gate
    role: method
    overrides: [+world=questions, tasks=ifeval, tasks.name=ifeval_qwen30b]
    inputs: {model.path: mastery_agent_qwen30b/rl/model}
  knowledge_before:
    stage: evaluate
    label: Agent before compression
    role: rival
    overrides: [+world=questions, tasks=mmlu_redux, tasks.name=mmlu_redux_qwen30b]
    inputs: {model.path: mastery_agent_qwen30b/rl/after_accuracy}
  knowledge:
    stage: evaluate
    label: Agent with the gate
    role: method
    overrides: [+world=questions, tasks=mmlu_redux, tasks.name=mmlu_redux_qwen30b]
    inputs: {model.path: mastery_agent_qwen30b/rl/model}
  logic_before:
    stage: evaluate
    label: Agent before compression
    role: rival
    overrides: [+world=questions, tasks=lsat_logic, tasks.name=lsat_logic_qwen30b]
    inputs: {model.path: mastery_agent_qwen30b/rl/after_accuracy}
  logic:
    stage: evaluate
    label: Agent with the gate
    role: method
    overrides: [+world=questions, tasks=lsat_logic, tasks.name=lsat_logic_qwen30b]
    inputs: {model.path: mastery_agent_qwen30b/rl/model}
