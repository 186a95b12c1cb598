"""Find the fastest or smallest program that keeps a given accuracy."""
