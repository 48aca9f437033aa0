"""Code experiments: a model edits a program, and only measured gains are kept.

Read in this order:

    graph, nodes, state, campaign    the loop, and what it remembers
    judging, significance            what counts as a gain
    lineage, briefing, ledger        which version the model edits, and what it is told
    reply, edits, tuning, proposals  from its answer to a new version
    project, workspace, lab          where a version runs
    run, opening, session            how a run begins
    progress, conclusion, patch      what the user gets
"""
