defaults: [desk, _self_]

scratch:
  vocabulary: {_target_: shared.desk.staged.vocabulary}
