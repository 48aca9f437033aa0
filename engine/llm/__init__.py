"""A client for any OpenAI-compatible endpoint."""
