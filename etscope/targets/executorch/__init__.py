"""ExecuTorch's runtime in another process: what that is told and what it answers, and the worker on this computer."""
