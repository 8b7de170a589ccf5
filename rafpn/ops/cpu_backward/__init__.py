"""Layers with a backward pass of our own, for training on a CPU."""
