"""Bounds-checked FlatBuffers.

`decode` and `encode` take whole small documents; `columns` and `column_writer` take millions of tables at a time.
"""
