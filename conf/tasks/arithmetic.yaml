_target_: shared.desk.arithmetic.ArithmeticTasks
name: arithmetic
split: ${.purpose}  # train or test
count: 200  # the most in each subset
seed: 0
subsets:  # null leaves one out
  sums: {wording: "What is {a} + {b}?", operation: add, numbers: [1, 30]}
  products: {wording: "What is {a} times {b}?", operation: mul, numbers: [2, 15]}
  stories: {wording: "Ann has {a} pens and buys {b} more. How many pens does she have now?", operation: add, numbers: [1, 30]}
  differences: {wording: "What is {a} - {b}?", operation: sub, numbers: [1, 30]}
_unlisted_: [private]
