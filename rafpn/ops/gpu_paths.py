"""The switch for the paths that exist only on a GPU: Triton kernels, CUDA graphs and images kept there."""

import os
from importlib.util import find_spec

import torch
from torch import Tensor

# They become the default once `pytest tests/gpu` has passed on a GPU.
DEFAULT = "0"
HAS_TRITON = find_spec("triton") is not None


def enabled() -> bool:
    return os.environ.get("RAFPN_GPU_PATHS", DEFAULT) == "1"


def is_exporting() -> bool:
    return torch.jit.is_tracing() or torch.compiler.is_compiling()


def use_kernel(tensor: Tensor) -> bool:
    """Triton's interpreter runs the kernels on a CPU, for tests."""
    runs_here = tensor.is_cuda or os.environ.get("TRITON_INTERPRET") == "1"
    return HAS_TRITON and runs_here and enabled() and tensor.dtype != torch.float64 and not is_exporting()
