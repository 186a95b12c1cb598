"""ETDump, the runtime's trace, and its debug buffer."""
