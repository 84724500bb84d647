description: >-
  JobBench through Harbor, with Qwen3.8-27B and its Remory network. Set tasks_dir to the main split that
  Job-Bench/job-bench-eval generates, and $JUDGE_API_KEY for its verifier.
caveat: These results are from Palimpsest's agent loop. The paper's are from Codex CLI.
overrides:
  - model=qwen38_27b
  - policy=vllm
  - protocol=native
  - +world=remory_agent
  - benchmark=jobbench
  - tasks_dir=???
  - program=.venv-harbor/bin/harbor
  - policy.program=.venv/bin/vllm
  - arguments=[--yes]
  - repeats=5
  - agent.command_timeout=600
steps:
  summary: {stage: evaluate.harbor, label: Summary, role: rival, overrides: [compaction=fixed]}
  memory:
    stage: evaluate.harbor
    label: Summary + memory
    role: method
    overrides: [compaction=remory]
    inputs: {compaction.memory.path: remory_qwen27b/memory/model}
