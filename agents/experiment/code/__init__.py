"""Code experiments: a model edits a program, and only measured gains are kept.

Start with graph.py, then nodes.py. judging.py says what counts as a gain.
"""
