"""One dispatch mode that runs each CUDA kernel on the CPU, refuses what CUDA would, and reports waits for the device.

PyTorch's own C++ does the rest: it applies CUDA's autocast rules, refuses `.numpy()`, and checks gradients' devices.
"""

import os
import threading
import warnings
from functools import cache
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from pretend_gpu import memory
from pretend_gpu.memory import CUDA, to_device, to_host
from pretend_gpu.products import run_summing_in_float32

PID = os.getpid()
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
COPYING = {"copy_", "_to_copy"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}  # they take indices from the host
READING = {"_local_scalar_dense", "equal"}
SIZED_BY_VALUES = {"nonzero", "masked_select", "bincount", "nms", "repeat_interleave"}
SIZED_BY_VALUES |= {"_unique2", "unique_dim", "unique_consecutive"}
WAIT = "called a synchronizing CUDA operation"  # PyTorch's own words

state = SimpleNamespace(sync_debug_mode="default")
capture = threading.local()  # its `tape` lists the kernels of the CUDA graph that this thread is capturing


class PretendCuda(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False  # or each call would go through a wrapper that imports the compiler

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name, is_composite, is_view = _describe(func)
        if name in ("pin_memory", "_pin_memory", "is_pinned"):
            return False if name == "is_pinned" else args[0].clone()
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        tensors, target = _tensors_and_device([*args, *kwargs.values()])
        side = target and target.type
        if side == "meta" or (side != "cuda" and not any(tensor.is_cuda for tensor in tensors)):
            return func(*args, **kwargs)
        if side == "cuda" and target.index not in (None, CUDA.index):
            raise RuntimeError(f"{func} on another rank's GPU")
        if os.getpid() != PID:
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
        if is_composite:
            with self:  # inference mode skips the step that takes these apart
                return func._op_dk(COMPOSITE, *args, **kwargs)
        if name == "resize_":  # within its storage, as an engine's outputs shrink
            return args[0].as_strided_(args[1], torch.empty(args[1], device="meta").stride())
        if is_view:
            return func(*args, **kwargs)

        _check_like_cuda(func, name, args, kwargs, tensors, side)
        host_args = to_host(args)
        host_kwargs = {key: to_host(value) for key, value in kwargs.items()}
        result = run_kernel(func, host_args, host_kwargs)
        returns = func._schema.returns
        is_in_place = bool(returns and returns[0].alias_info)
        if is_capturing():
            capture.tape.append((func, host_args, host_kwargs, None if is_in_place else result))
        if is_in_place:
            return kwargs.get("out", args[0])
        return result if side == "cpu" else to_device(result)


def is_capturing():
    return getattr(capture, "tape", None) is not None


def wait():
    if is_capturing():
        raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
    if state.sync_debug_mode == "error":
        raise RuntimeError(WAIT)
    if state.sync_debug_mode == "warn":
        warnings.warn(WAIT, stacklevel=1)


def run_kernel(func, args, kwargs):
    """On host tensors."""
    name = _describe(func)[0]
    if name in ("_softmax", "_log_softmax") and args[2]:  # from half to float, which only CUDA has
        return func(args[0].float(), args[1], False)
    if name.endswith("softmax_backward_data") and args[3] != args[0].dtype:
        return func(*args[:3], args[0].dtype).to(args[3])
    if name == "nms" and memory.state.shapes_only:  # all survive
        return args[1].long()
    return run_summing_in_float32(func, args, kwargs)


@cache
def _describe(func):
    """Its name, whether it is made of other operators, and whether it changes only a tensor's description."""
    name = func.overloadpacket.__name__
    is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), COMPOSITE)
    return name, is_composite, func.is_view or torch.Tag.inplace_view in func.tags or name == "_unsafe_view"


def _tensors_and_device(values):
    tensors = []
    device = None
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, torch.device):
            device = value
        elif type(value) in (list, tuple):
            tensors += [item for item in value if isinstance(item, Tensor)]
    return tensors, device


def _check_like_cuda(func, name, args, kwargs, tensors, side):
    if name in COPYING:
        crosses = len({tensor.device.type for tensor in tensors} | ({side} - {None})) > 1
        non_blocking = kwargs.get("non_blocking") or args[2:] == (True,)
        if crosses and tensors[0].numel() and (is_capturing() or not non_blocking):
            wait()
        return
    if name in INDEXING:
        if any(index is not None and (index.is_cpu or index.dtype == torch.bool) for index in args[1]):
            wait()
        if args[0].is_cuda:
            tensors = [args[0], *args[2:3]]
    elif name in READING or (name in SIZED_BY_VALUES and tensors[0].numel() and kwargs.get("output_size") is None):
        wait()
    written = args[0] if name.endswith("_") else None
    if any(tensor.is_cpu and (tensor.ndim or tensor is written) for tensor in tensors):
        raise RuntimeError(f"{func}: Expected all tensors to be on the same device, but found {CUDA} and cpu")
