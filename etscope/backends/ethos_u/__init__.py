"""Arm's Ethos-U delegate."""
