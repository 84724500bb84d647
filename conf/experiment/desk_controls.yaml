description: What the result of desk_autocompact is made of. It needs that experiment's models.
overrides: [+world=desk]
steps:
  ignored:
    stage: evaluate
    label: AutoCompact, calls ignored
    role: control
    overrides: [compaction=ignored, compaction.fallback=false]
    inputs: {model.path: desk_autocompact/rl/model}
  fallback:
    stage: evaluate
    label: AutoCompact, with the fallback
    role: control
    overrides: [compaction=auto, compaction.keep_turns=0]
    inputs: {model.path: desk_autocompact/rl/model}
  # The rest have another temperature or window, so they are no fair rivals and have no role.
  greedy_base:
    stage: evaluate
    label: Base, greedy
    overrides: [sampling.temperature=0, compaction=none]
    inputs: {model.path: desk_autocompact/base/model}
  greedy_fixed:
    stage: evaluate
    label: Fixed Compaction, greedy
    overrides: [sampling.temperature=0, compaction=fixed, compaction.keep_turns=0]
    inputs: {model.path: desk_autocompact/base/model}
  greedy_sft:
    stage: evaluate
    label: AutoCompact-SFT, greedy
    overrides: [sampling.temperature=0, compaction.keep_turns=0, compaction.fallback=false]
    inputs: {model.path: desk_autocompact/sft/model}
  greedy_rl:
    stage: evaluate
    label: AutoCompact, greedy
    overrides: [sampling.temperature=0, compaction.keep_turns=0, compaction.fallback=false]
    inputs: {model.path: desk_autocompact/rl/model}
  wide_base:
    stage: evaluate
    label: Base, window 512
    overrides: [agent.context_window=512, compaction=none]
    inputs: {model.path: desk_autocompact/base/model}
  wide_sft:
    stage: evaluate
    label: AutoCompact-SFT, window 512
    overrides: [agent.context_window=512, compaction.keep_turns=0, compaction.fallback=false]
    inputs: {model.path: desk_autocompact/sft/model}
  wide_rl:
    stage: evaluate
    label: AutoCompact, window 512
    overrides: [agent.context_window=512, compaction.keep_turns=0, compaction.fallback=false]
    inputs: {model.path: desk_autocompact/rl/model}
