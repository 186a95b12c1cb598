"""Where the numbers go wrong. It imports torch.

`runs` chooses the runs and their inputs. `testimony` gathers what the device, the replay and eager PyTorch show of
each, `match` pairs those tensors with the graph's values, and `score` judges each pair. `examining` makes that into
`facts`, on which `causes` and `verdict` decide, by two lists of rules that change nothing.
"""
