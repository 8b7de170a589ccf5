"""Setting up the machine and the network for one of our runs."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from types import MethodType
from typing import Any
from unittest.mock import patch

import psutil
import torch
from ultralytics.nn.modules import Detect
from ultralytics.utils import USER_CONFIG_DIR, WINDOWS
from ultralytics.utils.torch_utils import select_device

from rafpn.data.scale import Scale
from rafpn.engine.graphs import use_graphs
from rafpn.footage.tiling import Tiling
from rafpn.nn import PyramidDetect

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h


@contextmanager
def without_downloads() -> Iterator[None]:
    """Ultralytics fetches a font even when told that it is offline. Inside this block, it uses one that is here."""
    with ExitStack() as stack:
        for module in ("ultralytics.data.utils", "ultralytics.utils.plotting"):
            stack.enter_context(patch.object(import_module(module), "check_font", _local_font))
        yield


def _local_font(font: str = "Arial.ttf") -> Path:
    import matplotlib

    cached = USER_CONFIG_DIR / Path(font).name
    return cached if cached.exists() else Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf"


def tune_cpu(device: torch.device) -> None:
    """Use every core, of which Ultralytics leaves one idle, and reuse memory. `RAFPN_THREADS` sets the threads."""
    if device.type != "cpu":
        return
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores = min(allowed, psutil.cpu_count(logical=False) or allowed, 8)
    torch.set_num_threads(int(os.environ.get("RAFPN_THREADS") or max(cores, min(torch.get_num_threads(), allowed))))
    if platform.libc_ver()[0] == "glibc":
        # glibc hands each large feature map back to the system, and the next layer pays to have its pages zeroed.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2**28)
        mallopt(M_TRIM_THRESHOLD, 2**30)


def select_tuned_device(*args: Any, **kwargs: Any) -> torch.device:
    device = select_device(*args, **kwargs)
    tune_cpu(device)
    return device


def wants_channels_last(args: Any, device: torch.device) -> bool:
    if args.channels_last is not None:
        return args.channels_last
    return args.fast and (device.type == "cpu" or (device.type == "cuda" and not WINDOWS))


def set_fast(model: torch.nn.Module, fast: bool) -> None:
    """Choose between the tuned and the plain form, in each module that has both."""
    for module in model.modules():
        if hasattr(type(module), "fast"):
            module.fast = fast  # type: ignore[assignment]


def tune_for_inference(model: Any, args: Any, device: torch.device) -> None:
    """Change our own copy of a PyTorch model, stock or not. An export is left as it is."""
    tune_cpu(device)
    if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
        return
    set_fast(model, args.fast)
    use_graphs(model, device, args.fast and not getattr(args, "compile", False))
    if wants_channels_last(args, device):
        model.to(memory_format=torch.channels_last)
    for head in model.modules():
        if isinstance(head, Detect) and type(head)._get_decode_boxes is Detect._get_decode_boxes:
            head._get_decode_boxes = MethodType(PyramidDetect._get_decode_boxes, head)
            head.max_det, head.agnostic_nms = args.max_det, args.agnostic_nms


def scale_of(args: Any) -> Scale:
    height, width = (args.imgsz, args.imgsz) if isinstance(args.imgsz, int) else (args.imgsz[0], args.imgsz[-1])
    return Scale((width, height), args.zoom)


def tiling_of(args: Any, scale: Scale, stride: int, backend: Any = None) -> Tiling:
    fixed = getattr(backend, "format", "pt") != "pt" and hasattr(backend, "imgsz") and not backend.dynamic
    return Tiling(scale, stride, args.tile, args.overlap, (backend.imgsz[1], backend.imgsz[0]) if fixed else None)
