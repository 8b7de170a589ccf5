"""bfloat16 at the speed of float32, on a processor that would emulate it."""

from contextlib import nullcontext

from torch.utils._python_dispatch import TorchDispatchMode

from pretend_gpu.products import run_summing_in_float32
from rafpn.runtime.cpu_training import has_native_bfloat16


class _SumsInFloat32(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return run_summing_in_float32(operator, args, kwargs or {})


def quick_bfloat16():
    return nullcontext() if has_native_bfloat16() else _SumsInFloat32()
