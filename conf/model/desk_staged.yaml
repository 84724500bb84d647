defaults: [desk, _self_]

scratch:
  vocabulary: {_target_: shared.desk.staged.vocabulary}
  rope_theta: 1.0e+6  # or some seeds find a key only in a table that is near
