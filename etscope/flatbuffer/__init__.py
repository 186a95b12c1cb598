"""Bounds-checked access to FlatBuffers: `decode` for whole small documents, `columns` for millions of tables."""
