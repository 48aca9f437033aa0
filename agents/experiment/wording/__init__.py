"""A campaign in words, for the model and for people."""
