"""Predicts the kernels of default `torch.compile`, without torch.

It follows the two steps of Inductor, for a CPU or a GPU: `lowering` decides which results are stored, and
`scheduler` fuses the loops that store them. `groups` turns the kernels into subgraphs.
"""
