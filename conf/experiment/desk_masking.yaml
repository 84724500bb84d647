description: >-
  Hiding old results in the desk world, from the base model of desk_autocompact. The window holds three results, so fewer
  are kept than at full scale. A hidden result reads as an empty file.
caveat: >-
  The desk world is the worst case for Masking, Clearing and Hybrid. The answer needs a value from every result, no turn
  repeats one, and the base model has never seen a hidden result.
overrides: [+world=desk]
steps:
  masking:
    stage: evaluate
    label: Masking
    role: rival
    overrides: [compaction=masking, compaction.keep_results=2, compaction.batch=2, compaction.placeholder=file]
    inputs: {model.path: desk_autocompact/base/model}
  clearing:
    stage: evaluate
    label: Clearing
    role: rival
    overrides: [compaction=clearing, compaction.keep_results=1, compaction.placeholder=file]
    inputs: {model.path: desk_autocompact/base/model}
  hybrid:
    stage: evaluate
    label: Hybrid
    role: rival
    overrides:
      - compaction=hybrid
      - compaction.keep_results=2
      - compaction.batch=2
      - compaction.placeholder=file
      - compaction.keep_turns=0
    inputs: {model.path: desk_autocompact/base/model}
