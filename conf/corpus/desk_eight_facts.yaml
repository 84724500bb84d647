# @package data
# What the actor in Remory's study is taught.
defaults:
  - /prompts@prompts: desk
  - _self_

_target_: shared.desk.eight_facts.EightFactLessons
count: 14400
seed: ${seed}
noise: 50
ramp: 0.5
questions: 8
repeated: 0.6
summarised: 0.3
