description: >-
  AutoCompact against a fixed trigger and masking, each with the same training, in the world of staged files.
  docs/studies/staged.md has the protocol.
caveat: >-
  A table is needed until its key is read, and a task has one command to spare. The base model was taught no mistake,
  and to call compact() rarely and at random.
steps:
  base:
    stage: sft
    overrides:
      - model=desk_staged
      - corpus=desk_staged
      - train.epochs=1
      - train.batch_size=16
      - train.shuffle=false  # the lessons grow harder
      - train.optimizer=muon
      - train.lr=3e-3
      - train.warmup_steps=10
      - train.schedule=cosine
      - hardware.tokens_per_pass=1024  # the rows differ much in length, so a larger pass is mostly padding
      - validation.share=0
      - >-
        until.evaluate='+world=staged tasks.split=train tasks.seed=1000 tasks.count=100 tasks.spare_commands=9
        compaction=desk_random compaction.chance=0.1 compaction.keep_turns=0 sampling.temperature=0'
      - until.pass_rate=0.9
      - until.rounds=3

  # The same training for the method and each rival. Tuning is of least_files, threshold and keep_results.
  auto_collect:
    stage: collect
    overrides: [+world=staged_collect, &no_turns compaction.keep_turns=0, judge.least_files=2]
    inputs: &base {model.path: ./base/model}
  auto_sft:
    stage: sft
    overrides: &sft [train.lr=3e-4, validation.share=0]
    inputs: {<<: *base, data.path: ./auto_collect}
  auto_rl:
    stage: rl
    overrides: [+world=staged_rl, *no_turns]
    inputs: {model.path: ./auto_sft/model}
  fixed_collect:
    stage: collect
    overrides: [+world=staged_collect, compaction=fixed, *no_turns, &threshold compaction.threshold=192]
    inputs: *base
  fixed_sft:
    stage: sft
    overrides: *sft
    inputs: {<<: *base, data.path: ./fixed_collect}
  fixed_rl:
    stage: rl
    overrides: [+world=staged_rl, compaction=fixed, *no_turns, *threshold]
    inputs: {model.path: ./fixed_sft/model}
  masking_collect:
    stage: collect
    overrides:
      - +world=staged_collect
      - compaction=masking
      - &kept compaction.keep_results=5
      - &at_once compaction.batch=1
      - &hidden compaction.placeholder=hidden
    inputs: *base
  masking_sft:
    stage: sft
    overrides: *sft
    inputs: {<<: *base, data.path: ./masking_collect}
  masking_rl:
    stage: rl
    overrides: [+world=staged_rl, compaction=masking, *kept, *at_once, *hidden]
    inputs: {model.path: ./masking_sft/model}

  auto:
    stage: evaluate
    label: AutoCompact
    role: method
    margins: &margins {pass_rate: 0.03, all_tokens: 0.10}
    overrides: [+world=staged, *no_turns]
    inputs: &auto {model.path: ./auto_rl/model}
  auto_before_rl:
    stage: evaluate
    label: AutoCompact-SFT
    role: control
    overrides: [+world=staged, *no_turns]
    inputs: {model.path: ./auto_sft/model}
  none:
    stage: evaluate
    label: Base
    role: rival
    overrides: [+world=staged, compaction=none]
    inputs: *base
  fixed_untrained:
    stage: evaluate
    label: Fixed trigger
    role: rival
    overrides: [+world=staged, compaction=fixed, *no_turns, compaction.threshold=192]
    inputs: *base
  fixed:
    stage: evaluate
    label: Fixed trigger, trained
    role: rival
    overrides: [+world=staged, compaction=fixed, *no_turns, *threshold]
    inputs: &fixed {model.path: ./fixed_rl/model}
  masking:
    stage: evaluate
    label: Masking, trained
    role: rival
    overrides: [+world=staged, compaction=masking, *kept, *at_once, *hidden]
    inputs: &masking {model.path: ./masking_rl/model}
  random:  # with the model that was trained on summaries in the middle of a stage
    stage: evaluate
    label: Random trigger
    role: control
    overrides: [+world=staged, compaction=desk_random, *no_turns]
    inputs: *fixed
  ignored:
    stage: evaluate
    label: AutoCompact, calls ignored
    role: control
    overrides: [+world=staged, compaction=ignored, *no_turns]
    inputs: *auto

  wide_auto:
    stage: evaluate
    label: AutoCompact
    role: method
    margins: *margins
    overrides: [+world=staged, &wide tasks.name=staged_wide, &window agent.context_window=640, *no_turns]
    inputs: *auto
  wide_none:
    stage: evaluate
    label: Base
    role: rival
    overrides: [+world=staged, *wide, *window, compaction=none]
    inputs: *base

  greedy_auto:
    stage: evaluate
    label: AutoCompact
    role: method
    margins: *margins
    overrides: [+world=staged, &greedy tasks.name=staged_greedy, &cold sampling.temperature=0, *no_turns]
    inputs: *auto
  greedy_fixed:
    stage: evaluate
    label: Fixed trigger, trained
    role: rival
    overrides: [+world=staged, *greedy, *cold, compaction=fixed, *no_turns, *threshold]
    inputs: *fixed
  greedy_masking:
    stage: evaluate
    label: Masking, trained
    role: rival
    overrides: [+world=staged, *greedy, *cold, compaction=masking, *kept, *at_once, *hidden]
    inputs: *masking

  equal_auto:
    stage: evaluate
    label: AutoCompact
    role: method
    margins: *margins
    overrides:
      - +world=staged
      - &equal tasks.name=staged_equal
      - &two_files tasks.sizes.noise_files=[2,2]
      - &twenty_words tasks.sizes.noise=[20,20]
      - *no_turns
    inputs: *auto
  equal_fixed:  # the context has 82 tokens when the first stage ends
    stage: evaluate
    label: Fixed trigger, trained
    role: rival
    overrides: [+world=staged, *equal, *two_files, *twenty_words, compaction=fixed, *no_turns, compaction.threshold=82]
    inputs: *fixed
