"""Where the numbers go wrong. This is the one part of the Inspector that imports torch."""
