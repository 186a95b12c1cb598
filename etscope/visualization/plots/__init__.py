"""Each plot takes a table and, optionally, an Axes, and returns the Axes."""
