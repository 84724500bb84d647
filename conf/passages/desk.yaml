_target_: shared.desk.facts.FactLessons
prompts: ${prompts}
count: 6400
seed: ${seed}
facts: [1, 4]
noise: 0
ramp: 0
repeated: 1
summarised: 0
