"""`bench`: time one model under several settings, which take turns."""
