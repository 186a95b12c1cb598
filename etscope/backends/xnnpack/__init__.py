"""XNNPACK, ExecuTorch's CPU delegate."""
