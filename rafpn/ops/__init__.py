"""Tensor functions with no state."""
