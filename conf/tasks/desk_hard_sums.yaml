defaults: [desk_sums, _self_]

name: desk_hard_sums
count: 600
subsets:
  easy: {digits: [3, 4], distinct: false}
  hard: {digits: [10, 14], distinct: false}
  unseen: null
count_guesses: true
