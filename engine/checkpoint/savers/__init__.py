"""Where journals are kept. A saver stores lines, and knows nothing of what they say."""
