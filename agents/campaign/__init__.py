"""What every campaign stands on. The two graphs, in experiment/ and code/, are built on this.

Nothing here imports either of them. What it needs of one, it gets as a `Kind`, which api.py picks.
Read in this order:

    state, view        what a campaign remembers, and the facts that follow from it
    kind, run          one run: hold the folder, open the state, invoke the graph
    session, budget    what the nodes work with, and the guard that ends a campaign
    spec_changes       what today's spec changes in a stored campaign
    inbox, news        how steering, results and a saved spec reach a run
    told_rows          which trials a person's rows answer, correct or add
    folder, labs/      what is on disk, and where trials run
    result, hypotheses, phrases    what comes out
"""
