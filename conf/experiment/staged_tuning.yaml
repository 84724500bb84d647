description: >-
  One trial for study_staged: its collection and SFT under the compaction that the command line gives, and an evaluation
  on fresh tasks of the training split. docs/studies/staged.md lists the trials.
steps:
  collect:
    stage: collect
    overrides: [+world=staged_collect]
    inputs: {model.path: study_staged/base/model}
  sft:
    stage: sft
    overrides: [train.lr=3e-4, validation.share=0]
    inputs: {model.path: study_staged/base/model, data.path: ./collect}
  evaluate:
    stage: evaluate
    overrides: [+world=staged, tasks.split=train, tasks.seed=2]
    inputs: {model.path: ./sft/model}
