# Qwen's released networks were trained on summaries that are JSON objects with these five lists, and have no heading.
defaults: [default, _self_]

summary_heading: ""
summary_request: |-
  Your context is about to be replaced by the task, a summary and your latest turns. Write that summary now, and run no
  command. Whatever you leave out is lost, so give exact paths, names and values.

  Reply with one JSON object and nothing else. It has these keys, each with a list of at most 12 strings:
  current_progress, key_decisions, important_context_constraints_preferences, next_steps,
  critical_data_examples_references.
