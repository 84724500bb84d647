description: Each step on a handful of tasks and two updates, with the real model, images, keys, hardware and window.
over_users: true  # the user's overrides describe the whole run
rules:
  - why: A handful of tasks
    set: [tasks.sample=8]
    at_most:
      source.limit: 8
      passages.limit: 32
      passages.count: 32
      histories.perfectblend.source.limit: 32
      histories.desk.source.count: 32
  - when: {passages.path: "*", passages.limit: null}
    set: [passages.limit=32]
  - when: {stage: evaluate.branch, source.limit: null}
    set: [source.limit=8]
  - when: {stage: [collect, evaluate, evaluate.summhay, evaluate.branch]}
    at_most: {repeats: 2}
  - when: {stage: evaluate.harbor}
    at_most: {repeats: 1}
    append: {arguments: [--n-tasks=8]}
  - when: {stage: evaluate.automationbench}
    at_most: {repeats: 1}
    append: {arguments: [--num-examples=8]}

  - why: One handful may be drawn for training and for validation
    when: {stage: [sft, rl, memory]}
    set: [trained_tasks=allow]
  - why: All of a handful may fail, and the next step still needs rows
    when: {stage: collect}
    set: [+filters.keep_all=true]

  - why: Two updates would pass no check
    set: [until.evaluate=null]
  - why: Two updates, and ballast fills the second
    when: {stage: sft}
    set: [train.epochs=2, train.max_steps=2, +train.ballast_step=2]
  - when: {stage: memory}
    set:
      - train.reconstruct.epochs=2
      - train.reconstruct.max_steps=2
      - train.continue.epochs=2
      - train.continue.max_steps=2
      - +train.continue.ballast_step=2
  - when: {stage: rl}
    set: [+train.ballast_step=2]
    at_most: {train.batch_size: 8, dynamic_sampling.max_refills: 1, critic.warmup_steps: 0}
  - when: {stage: rl, train.steps: "*"}
    set: [train.steps=2]
  - when: {curriculum.steps.compression: "[1-9]*"}
    set: [curriculum.steps.accuracy=0, curriculum.steps.compression=2, curriculum.steps.recovery=0]
  - when: {curriculum.steps.accuracy: "[1-9]*", curriculum.steps.compression: "[1-9]*"}  # a step may read after_accuracy
    set: [curriculum.steps.accuracy=1, curriculum.steps.compression=1]
  - when: {curriculum.steps.compression: 0}
    set: [curriculum.steps.accuracy=2, curriculum.steps.recovery=0]

  - why: What an earlier trial prepared would take no time
    when: {phases: "*prepare*continue*"}  # otherwise another step may need what this one prepares
    set: ["prepared_dir=${run_dir}/prepared"]
  - why: Nothing resumes a trial
    set: [keep_checkpoints=false]
