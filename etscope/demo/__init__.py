"""The demo's model, and a capture of it from the real ExecuTorch runtime."""
