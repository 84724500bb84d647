description: AutoCompact (arXiv 2610.02163). Judge-corrected collection, SFT, then segmented GRPO.
overrides: [model=qwen3_coder_30b]
steps:
  collect:
    stage: collect
    overrides:
      - tasks=swe_rebench
      - tasks.sample=400
      - repeats=4
      - sandbox=docker
      - policy=vllm
      - pricing=autocompact
      - concurrency=64
      - agent.context_window=32768  # RL's, and what one node trains on
      - filters.keep_failed=true  # none of the paper's three filters asks for success
      - judge=endpoint
      - judge.model=gpt-5.5-codex
      - judge.base_url=https://api.openai.com/v1
      - judge.api=responses
      - +judge.extra_body.temperature=null  # Codex models take none
  sft:
    stage: sft
    overrides: [hardware=node, train.epochs=2, train.lr=5e-7, train.batch_size=8, validation.share=0.05]
    inputs: {data.path: ./collect}
  rl:
    stage: rl
    overrides: [+world=swe_gym, pricing=autocompact]
    inputs: {model.path: ./sft/model}
  evaluate:
    stage: evaluate
    label: AutoCompact
    role: method
    overrides: [+world=swe_bench_verified, pricing=autocompact]
    inputs: {model.path: ./rl/model}
  polybench:
    stage: evaluate
    label: AutoCompact
    role: method
    overrides: [+world=swe_polybench_verified, pricing=autocompact]
    inputs: {model.path: ./rl/model}
