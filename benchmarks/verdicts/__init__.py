"""The verdicts of `numerics` beside eager PyTorch's, on programs with right outputs and with wrong ones."""
