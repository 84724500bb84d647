desk:
  source:
    _target_: shared.desk.facts.FactLessons
    prompts: ${prompts}
    count: 4000
    seed: ${seed}
    facts: [4, 4]
    noise: 47
    ramp: 0
    repeated: 0
    summarised: 0
    one_by_one: true
  responses: recorded
  turns: 5  # reading the question, and the four answers
  _unlisted_: [keep_task, cuts, compactions]
