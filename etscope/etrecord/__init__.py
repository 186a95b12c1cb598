"""ETRecord: the exported graphs, and the maps that tie a program's instructions to their nodes."""
