"""Bytes in and out: mapping, unpacking, recognising and atomically writing files."""
