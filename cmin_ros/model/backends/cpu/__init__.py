"""Fused CPU kernels for training and inference. Each runs on the calling thread and releases the GIL.

Numba's cache detects changes only to a kernel's own file. After editing a function that a kernel in another file calls,
delete `__pycache__` in this directory.

Loop indices are b for the image, i and j for row and column, p for the token, t for its index in a scan order, k for
the order, e for the channel and n for the state. The prefix `d` marks a gradient.
"""
