"""A small graph runtime, and an experiment agent whose token cost per step stays flat."""

__version__ = "0.3.0"
