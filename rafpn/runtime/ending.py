"""Ending a command without a wait."""

import atexit
import gc


def skip_last_collection() -> None:
    """For a command that has closed its files. Taking PyTorch's objects apart one by one takes most of a second."""
    atexit.register(gc.freeze)
