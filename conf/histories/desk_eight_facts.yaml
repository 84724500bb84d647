desk_eight_facts:
  source:
    _target_: shared.desk.eight_facts.EightFactLessons
    prompts: ${prompts}
    count: 6400
    seed: ${seed}
    noise: 43
    ramp: 0
    questions: 4
    repeated: 0
    summarised: 0
  responses: recorded
  turns: 5  # reading the first question, and the four answers
  _unlisted_: [keep_task, cuts, compactions]
