_target_: shared.desk.random_trigger.RandomTrigger
chance: 0.12  # 2.04 summaries a task in the world of staged files, with the fallback's
