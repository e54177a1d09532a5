"""Attention and matrix products: each fast path beside the plain twin that runs anywhere.

A `*_kernel` module holds a Pallas kernel for Hopper GPUs. It is imported only on such a GPU, by the
module that chooses between it and its twin.
"""
