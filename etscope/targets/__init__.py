"""Where a program runs: a whole job in, its outputs and traces out."""
