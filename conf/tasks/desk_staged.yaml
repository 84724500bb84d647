_target_: shared.desk.staged.StagedTasks
name: staged
split: ${.purpose}  # train or test
count: 200
seed: 0
_unlisted_: [private]
