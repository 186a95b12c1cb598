"""Where the numbers go wrong. This is the one part of the Inspector that imports torch.

`runs` chooses the runs and their inputs. For each, `collect` gathers the device's tensors, `match` pairs them with
the graph's values, and `score` judges each pair. `analysis` gives the verdict, and `causes` says why.
"""
