# @package data
# What the base model of the world of staged files is taught.
defaults:
  - /prompts@prompts: desk
  - _self_

_target_: shared.desk.staged_script.StagedLessons
drills: 6400
mixed_drills: 4800
count: 7500
seed: ${seed}
ramp: 0.35
drilled: 0.3
summarised: 0.3
called: 0.05
masked: 0.2
keep_results: [2, 5]
