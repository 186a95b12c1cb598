"""A capture for other viewers, with a file for each."""
