"""Where trials are run: on this machine or a cluster, or by a person at the bench."""
