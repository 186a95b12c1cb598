"""`fix`: rewrite a program, check it, time it, and keep what helps."""
