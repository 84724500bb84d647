# @package data
# What the desk's actor for Remory is taught.
defaults:
  - /prompts@prompts: desk
  - _self_

_target_: shared.desk.facts.FactLessons
count: 5200
seed: ${seed}
facts: [3, 6]
one_by_one: true
noise: 60
ramp: 0.7
repeated: 0.3
summarised: 0.2
