# @package _global_
# Fresh sums of the training split, on which a trial is judged.
defaults: [desk_hard_sums, _self_]

tasks:
  split: train
  seed: 1
trained_tasks: leave_out
