defaults: [desk, _self_]

scratch:
  vocabulary: {_target_: shared.desk.eight_facts.vocabulary}
  layers: 2
