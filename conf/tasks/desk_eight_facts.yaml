_target_: shared.desk.eight_facts.EightFactTasks
name: desk_eight_facts
split: ${.purpose}  # train or test
count: 400
seed: 0
noise: [36, 43]  # words. The history is then up to 64 tokens
_unlisted_: [private]
