"""What a graph is, before anything runs: its state, nodes and edges. Start at blueprint.py."""
