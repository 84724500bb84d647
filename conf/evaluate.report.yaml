defaults:
  - stage
  - pricing: named  # for imported trajectories with no recorded cost. A run of ours has its own
  - papers
  - _self_
  - override logger: none
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

stage: evaluate.report
runs: []  # [A,B]: run folders, folders of them, or trajectories from other harnesses
title: Palimpsest report
baselines: [Base, Before compression, Summary]  # runs are compared with the first of these labels, or else the first run
transfers:  # pairs of labels: a model before and after compression
  - [Before compression, Mastery gate]
  - [Agent before compression, Agent with the gate]
budgets: [0.10, 0.20, 0.40, 0.80, 1.20, 4.00]
max_trajectories: 500  # pages for each run, failures first. The measures are over all
show_private: false  # also for runs with tasks.private, such as BrowseComp. Do not publish that report
