"""Code experiments: a model edits a program, and only measured gains are kept.

It stands on campaign/. Read in this order:

    graph, nodes, state, view    the loop, and what it remembers
    judging                      what counts as a gain
    lineage, briefing            which version the model edits, and what it is told
    outline, reading             how it sees a large project
    reply, edits, proposals      from its answer to a new version
    omissions                    why an edit cannot remove what it does not show
    project, workspace, lab      where a version runs
    run, opening                 how a run or a `try` begins
    conclusion, patch            what the user gets
"""
