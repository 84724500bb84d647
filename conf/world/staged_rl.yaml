# @package _global_
# The RL that every trained row of study_staged gets, on tasks that the collection did not draw.
defaults: [staged, _self_]

tasks:
  seed: 1
train:
  steps: 10
  lr: 1.0e-4
validation:
  share: 0
