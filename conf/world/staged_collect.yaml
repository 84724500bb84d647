# @package _global_
# The collection that every trained row of study_staged gets.
defaults:
  - staged
  - _self_
  - override /judge: staged

tasks:
  count: 64
filters:
  keep_failed: true
