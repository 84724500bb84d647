_target_: shared.desk.staged_script.StagedJudge
