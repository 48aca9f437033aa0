"""The graph runtime."""
