"""The compute-matched comparison of a diffusion model with autoregressive best-of-k."""
