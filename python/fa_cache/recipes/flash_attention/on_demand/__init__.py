"""`kernels=on-demand`: what an install records, and how a kernel is got at its first call."""
