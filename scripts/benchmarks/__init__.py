"""The sections of `scripts/benchmark.py`. Each prints rows of one table."""
