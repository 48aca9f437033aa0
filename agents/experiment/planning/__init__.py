"""The two planners: the built-in one, and a model with all that it is told."""
