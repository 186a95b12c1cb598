"""One folder per delegate, holding all that is particular to it."""
