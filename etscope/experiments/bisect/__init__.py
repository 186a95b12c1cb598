"""`bisect`: find the kernel that a target computes wrongly, by running parts of a program there."""
