"""Join a capture's trace, program and record into a Profile."""
