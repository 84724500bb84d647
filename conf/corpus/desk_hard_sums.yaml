# @package data
# What the base of the study of easy and hard sums is taught.
_target_: shared.desk.sums.SumLessons
count: 19200
seed: ${seed}
kinds:  # three in four are easy, so that those are mastered first
  - &easy {operation: add, digits: [3, 4], distinct: false}
  - *easy
  - *easy
  - {operation: add, digits: [10, 14], distinct: false}
repeats: 2
guesses: 0.03
habit_from: 0.15
