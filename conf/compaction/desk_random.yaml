_target_: shared.desk.random_trigger.RandomTrigger
chance: 0.12  # about two summaries a task in the world of staged files, with the fallback's
