"""The one judge of tensors: how far is this one from that one, and is that right?

`measure` gives the difference, `levels` what each number format should reach, `rounding` how a sound kernel may err,
and `grading` the answer. Only `rounding` imports torch.
"""
