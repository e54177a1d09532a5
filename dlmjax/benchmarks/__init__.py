"""Fixed workloads at published shapes, timed through the public API."""
