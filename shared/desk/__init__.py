"""The desk worlds: generated tasks that a tiny model learns in minutes. Only configs name this package.

Trails of files are for AutoCompact (`world.py`, with `tasks.py`, `lessons.py` and `judge.py`), and staged files for its
study (`staged.py`, with `staged_script.py` and `random_trigger.py`). Facts are for Remory (`facts.py`, and
`eight_facts.py` for its study), and sums for mastery-gated compression (`sums.py`). A world's lessons are scripted
trajectories, from which `sft` makes its base model.
"""
