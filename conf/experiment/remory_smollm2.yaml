description: >-
  Both of Remory's training phases with SmolLM2-135M on a CPU. Set passages.path to a SummHay haystack, and
  histories.runs.source.path to recorded agent runs, of which the opening turns are used.
steps:
  memory:
    stage: memory
    overrides:
      - +world=smollm2_memory
      - passages.fields=[documents.document_text]
      - histories.runs.cuts=3
      - agent.context_window=3200
      - policy.batch_tokens=3200
      - save_every=20
      - train.continue.batch_size=2
      - train.continue.epochs=2
      - train.continue.lr=3e-4
      - validation.share=0.34
      - validation.max_tasks=4
