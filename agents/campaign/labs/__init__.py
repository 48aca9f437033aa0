"""Where trials run by themselves: on this machine, or on a cluster."""
