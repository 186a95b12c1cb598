"""Backends and operators that a user adds."""
