description: >-
  Any full-scale experiment on a CPU, with no key. shared/rehearsal makes the stand-ins, and says where they are in
  $STAND_INS and $STAND_IN_JUDGE. Whatever no rule names stays as the experiment has it.
own_python: false
rules:
  - why: A rehearsal cannot stand in for Harbor's tasks or for AutomationBench, which bring their own harness. Use `make trial`.
    when: {stage: [evaluate.harbor, evaluate.automationbench]}
    refuse: true

  - why: A tiny model of the same architecture, which follows a script
    when: {model.path: "*"}
    set: ["model.path=${oc.env:STAND_INS}/qwen3", model.revision=null, model.sized_like=null, model.billions=null]
  - when: {model.path: ["*Qwen3-0.6B*", "*Qwen3-1.7B*", "*Qwen3-4B*"]}
    set: ["model.path=${oc.env:STAND_INS}/qwen3_tied"]
  - when: {model.path: "*B-A[0-9]*B*"}
    set: ["model.path=${oc.env:STAND_INS}/qwen3_moe"]
  - when: {model.path: "*Qwen3.[5-9]*"}
    set: ["model.path=${oc.env:STAND_INS}/qwen3_5"]
  - why: Qwen's hybrid, and NOT the same architecture, since GLM needs a newer transformers than this environment has
    when: {model.path: "*GLM*"}
    set: ["model.path=${oc.env:STAND_INS}/qwen3_5"]

  - why: A tiny network with random weights, in the layout of the released one
    when: {compaction.memory.path: "*/Qwen*-REMORY-*"}
    set: ["compaction.memory.path=${oc.env:STAND_INS}/released_dflash2", compaction.memory.revision=null]
  - when: {compaction.memory.path: "*/Qwen*-REMORY-*", compaction.memory.revision: "42f1e701*"}
    set: ["compaction.memory.path=${oc.env:STAND_INS}/released_dflash"]
  - when: {compaction.memory.path: "*/GLM*-REMORY-*"}
    set: ["compaction.memory.path=${oc.env:STAND_INS}/released_glm", compaction.memory.revision=null]

  - why: Two processes on the CPU, with the GPU's switches
    when: {hardware.device: cuda}
    set: [hardware.device=cpu, hardware.gpu_memory_gb=null]
    at_most: {hardware.nodes: 1, hardware.devices_per_node: 2, hardware.tensor_parallel: 1, hardware.rollout_workers: 1}
  - why: Rows are packed, as on GPUs that have flash-attn
    when: {model: "qwen3_*", stage: sft}
    set: [train.packing=true]
  - when: {model: "qwen3_*", stage: rl}
    set: [+verl.actor_rollout_ref.model.use_remove_padding=true]
  - when: {model: "qwen3_*", algorithm: compactionrl}
    set: [+verl.critic.model.use_remove_padding=true]
  - why: No server and no container
    when: {policy: [vllm, endpoint]}
    set: [policy=local]
  - when: {policy: endpoint}
    set: ["policy.model=${model}"]
  - when: {sandbox: [docker, apptainer]}
    set: [sandbox=bubblewrap]
  - when: {policy.device: auto}
    set: [policy.device=cpu]

  - why: Four real SWE-bench rows, which run without an image
    when: {tasks._target_: "*.swe.*", rows: public}
    set: [tasks=swe, "tasks.path=${oc.env:STAND_INS}/swe.jsonl"]
  - why: Generated rows. Set PALIMPSEST_DATA for real ones
    when: {tasks._target_: "*.swe.*", rows: generated}
    set: [tasks=shell, "tasks.path=${oc.env:STAND_INS}/shell.jsonl"]
  - why: Generated rows
    when: {tasks._target_: "*.MathTasks"}
    set: [tasks=math, "tasks.path=${oc.env:STAND_INS}/math.jsonl"]
  - when: {tasks._target_: "*.ChoiceTasks"}
    set: [tasks=choice, "tasks.path=${oc.env:STAND_INS}/choice.jsonl"]
  - when: {tasks._target_: "*.CodeTasks"}
    set: ["tasks.path=${oc.env:STAND_INS}/code.jsonl"]
  - when: {tasks._target_: "*.IfEvalTasks"}
    set: ["tasks.path=${oc.env:STAND_INS}/ifeval.jsonl"]
  - when: {tasks._target_: "*.BrowseComp"}
    set: ["tasks.path=${oc.env:STAND_INS}/browsecomp.jsonl", "tasks.search='seq 200'"]
  - when: {stage: evaluate.summhay}
    set: ["data=${oc.env:STAND_INS}/haystacks.jsonl"]
  - when: {stage: memory}
    set:
      - passages.path=${oc.env:STAND_INS}/passages.jsonl
      - passages.fields=[text]
      - histories.perfectblend.source.path=${oc.env:STAND_INS}/chats.jsonl

  - why: A scripted judge on loopback, which gets no key
    when: {stage: collect}
    set: ["judge.base_url=${oc.env:STAND_IN_JUDGE}/collect/v1"]
  - when: {stage: evaluate.branch}
    set: ["judge.base_url=${oc.env:STAND_IN_JUDGE}/branch/v1"]
  - when: {stage: evaluate.summhay}
    set: ["judge.base_url=${oc.env:STAND_IN_JUDGE}/summhay/v1"]
  - when: {judge.model: "[?][?][?]"}
    set: [judge.model=scripted]
  - set:
      - judge.api_key_env=STAND_IN_KEY
      - tasks.judge.base_url=${oc.env:STAND_IN_JUDGE}/browsecomp/v1
      - tasks.judge.model=scripted
      - tasks.judge.api_key_env=STAND_IN_KEY

  - why: Its figures must not be taken for results
    set: ["caveat='This is a rehearsal, on a scripted model. Its figures say nothing about the method.'"]
  - why: Every stage has the same few rows
    set: [trained_tasks=allow]

  - why: Short contexts
    at_most:
      agent.context_window: 1024
      agent.max_steps: 8
      sampling.max_tokens: 8
      hardware.tokens_per_pass: 1024
      rows.max_tokens: 1024
      compaction.threshold: 256
      compaction.summary_tokens: 8
      compaction.min_tokens: 64
      compaction.tokens: 8
      compaction.keep_results: 0
      compaction.batch: 1
      insertion.growth_tokens: 256
      length_reward.cap: 3
      short_answer_tokens: 2
  - when: {compaction: [fixed, hybrid, remory], compaction.threshold: null}
    set: [compaction.threshold=256]
  - why: Small counts
    at_most: {tasks.sample: 4, concurrency: 2, repeats: 1, validation.repeats: 1}
  - when: {stage: collect}
    at_most: {repeats: 3}
  - when: {stage: sft}
    set: [train.max_steps=2, until.evaluate=null]
  - when: {stage: rl}
    at_most:
      concurrency: 4
      repeats: 4
      train.batch_size: 3
      train.updates_per_batch: 2
      train.steps: 2
      critic.warmup_steps: 1
      curriculum.steps.accuracy: 1
      curriculum.steps.compression: 1
      curriculum.steps.recovery: 1
  - why: A tiny memory network, and small counts
    when: {stage: memory}
    set: [network.mlp=null, network.heads=null, network.kv_heads=null, network.head_dim=null,
          train.reconstruct.max_steps=2, train.continue.max_steps=2]
    at_most:
      histories.perfectblend.min_tokens: 1
      histories.runs.min_tokens: 1
      histories.runs.cuts: 4
      network.layers: 2
      network.taps: 2
      network.block: 32
      network.slots: 4
      network.budget: 16
      train.reconstruct.batch_size: 2
      train.continue.batch_size: 2
      train.reconstruct.warmup_steps: 1
  - why: Nothing is sent to W&B
    when: {logger.mode: online}
    set: [logger.mode=offline]
