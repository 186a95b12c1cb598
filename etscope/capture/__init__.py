"""A capture's files: find, open and write. No other code names, replaces or removes them."""
