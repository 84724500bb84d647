description: The mastery gate on one GPU of 24 GB, with Qwen3-1.7B, LoRA and GSM8K. It needs no Docker and no key.
overrides: [model=qwen3_1b7, tasks=gsm8k, agent.context_window=4096, sampling.max_tokens=3584]
steps:
  rl:
    stage: rl
    overrides:
      - hardware=gpu
      - lora.rank=32
      - train.lr=2e-5
      - train.batch_size=16
      - concurrency=128
      - length_reward=mastery
      - curriculum=mastery
      - curriculum.steps={accuracy:0,compression:80,recovery:20}
      - validation.max_tasks=400
  evaluate_base:
    stage: evaluate
    label: Before compression
    role: rival
    overrides: [policy=vllm, concurrency=128]
  evaluate:
    stage: evaluate
    label: Mastery gate
    role: method
    overrides: [policy=vllm, concurrency=128]
    inputs: {model.path: ./rl/model}
