"""The desk worlds: generated tasks that a tiny model learns in minutes. Only configs name this package.

There are three. Trails of files are for AutoCompact (`world.py`, with `tasks.py`, `lessons.py` and `judge.py`), facts
for Remory (`facts.py`, and `eight_facts.py` for its study), and sums for mastery-gated compression (`sums.py`). A
world's lessons are scripted trajectories, from which `sft` makes its base model.
"""
