"""Reads and compares the answers that `final_answers` finds.

`values` reads a value whole, `equality` says when two values are equal, and `words` does both for
words, names and choice letters. `notation`, `units` and `times` know how people write these.
`maths` compares what needs SymPy, in the processes that `workers` runs.
"""
