"""A network on a CPU: PyTorch for a small job, and OpenVINO, on several views at once, for one that repays its start.

Every choice follows from counts of pixels, in the thread that hands out the work, and none from a clock. So a job
gives the same result each time that it is run.
"""

import math
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from ultralytics.utils import LOGGER

from rafpn.inference.inputs import to_unit_range
from rafpn.inference.tiling import Layout, Size
from rafpn.nn import MSP
from rafpn.runtime import openvino_graph
from rafpn.runtime.openvino_graph import OpenVinoGraph
from rafpn.runtime.split import convolve, decode

T = TypeVar("T")
# Work is counted in the pixels that would cost YOLO26n as much. A pixel's cost grows about as the root of the weights.
NANO_WEIGHTS = 2.4e6
CONVERSION_WORK = 10e6  # on one thread, OpenVINO saves on this much the 0.6 s that it takes to start
FIXED_SIZE_WORK = 30e6  # the same for a compilation that takes one size only
DEFORMABLE_PATIENCE = 3  # deformable convolutions are slow to convert, and must stay in float32
MOST_FIXED_SIZES = 4  # each holds its own memory
MOST_WORK_SIDE_BY_SIDE = 2.6e6  # a larger view keeps all the threads busy by itself, and several would fill the memory

_worker = threading.local()


class CpuNetwork:
    """Stands for `model`, which `plain` runs in PyTorch. It takes bytes, and is its detector's `Scheduler`."""

    def __init__(self, model: Any, plain: Callable[..., Any], threads: int) -> None:
        self.model = model
        self.plain = plain
        self.threads = threads
        self.graph: OpenVinoGraph | None = None
        self._layers = list(model.modules())
        weights = sum(weight.numel() for weight in model.parameters() if weight.ndim == 4)
        self._work_per_pixel = math.sqrt(weights / NANO_WEIGHTS)
        self._deforms = any(isinstance(layer, MSP) and layer.samplers for layer in self._layers)
        self._has_failed = False
        self._needs_pytorch = False
        self._work_done: Counter[Size] = Counter()  # by the size of the input
        self._fixed_sizes: set[Size] = set()
        self._most_fixed_sizes = MOST_FIXED_SIZES
        self._pool: ThreadPoolExecutor | None = None
        self._helper: ThreadPoolExecutor | None = None
        self._running: list[Future[Any]] = []

    def __call__(self, pixels: Tensor, *args: Any, **kwargs: Any) -> Any:
        """Floats, from 0 to 1, and any further arguments are for PyTorch."""
        is_plain_pass = pixels.dtype == torch.uint8 and not args and not any(kwargs.values())
        if self.graph and is_plain_pass and not self._needs_pytorch:
            fixed = (pixels.shape[3], pixels.shape[2]) in self._fixed_sizes
            try:
                maps = self.graph(pixels, fixed, getattr(_worker, "side_by_side", False))
            except RuntimeError as error:  # this size fails each time, and others may not
                LOGGER.debug(f"OpenVINO fails on {tuple(pixels.shape)}: {error}")
            else:
                return decode(self.model, maps)
        return self.plain(to_unit_range(pixels), *args, **kwargs)

    @property
    def places(self) -> int:
        return self.threads if self._pool else 0

    def expect(self, frames: Mapping[Layout, int]) -> None:
        self._note_obstacles()
        coming: Counter[Size] = Counter()
        for layout, count in frames.items():
            for view in layout.views:
                coming[view.canvas_wh] += count * self._work(view.canvas_wh)
        # More threads leave less to save, and do not shorten the start.
        patience = math.sqrt(self.threads) * (DEFORMABLE_PATIENCE if self._deforms else 1)
        if not self.graph and self._work_done.total() + coming.total() >= CONVERSION_WORK * patience:
            self._convert()
        for size_wh, work in coming.most_common() if self.graph else ():
            # A count may be a guess from one photo of many, so a size has to have come before.
            done = self._work_done[size_wh]
            pays = done > 0 and done + work >= FIXED_SIZE_WORK * patience
            if pays and size_wh not in self._fixed_sizes and len(self._fixed_sizes) < self._most_fixed_sizes:
                wait(self._running)  # or it would be a matter of timing which compilation they get
                self._fixed_sizes.add(size_wh)

    def settle(self) -> None:
        self._most_fixed_sizes = 0
        self._note_obstacles()
        if not self.graph:
            self._convert()

    def start(self, job: Callable[[], T], pixels: Tensor, alone: bool) -> "Future[T] | None":
        size_wh = (pixels.shape[3], pixels.shape[2])
        self._work_done[size_wh] += len(pixels) * self._work(size_wh)
        if not self._pool or self._work(size_wh) > MOST_WORK_SIDE_BY_SIDE or self._needs_pytorch:
            return None
        started = self._pool.submit(_work_on, job, side_by_side=not alone)
        self._running = [future for future in self._running if not future.done()] + [started]
        return started

    def beside(self, job: Callable[[], T]) -> T:
        if not self._helper or self._needs_pytorch:
            return job()
        return self._helper.submit(_work_on, job, side_by_side=False).result()

    def _work(self, size_wh: Size) -> int:
        return round(math.prod(size_wh) * self._work_per_pixel)

    def _note_obstacles(self) -> None:
        """A hook, such as a tracker's for the features, needs PyTorch's own pass."""
        is_hooked = any(layer._forward_hooks or layer._forward_pre_hooks for layer in self._layers)
        self._needs_pytorch = is_hooked or openvino_graph.is_forked()

    def _convert(self) -> None:
        if self._has_failed or self._needs_pytorch:
            return
        channels = next(layer.in_channels for layer in self._layers if isinstance(layer, nn.Conv2d))
        stride = max(int(self.model.stride.max()), 32)
        maps = partial(convolve, self.model.requires_grad_(False))  # tracing takes the weights as constants
        try:
            with torch.no_grad():
                self.graph = OpenVinoGraph(maps, channels, stride, self.threads, may_round=not self._deforms)
        except Exception as error:  # OpenVINO's have no common class
            self._has_failed = True
            LOGGER.info("OpenVINO cannot run this model, so it stays in PyTorch.")
            LOGGER.debug(str(error))
            return
        if self.threads > 1:
            set_up = partial(_use_one_thread, threading.Lock())
            self._pool = ThreadPoolExecutor(self.threads, "rafpn-network", set_up)
            self._helper = ThreadPoolExecutor(1, "rafpn-select", set_up)


def _use_one_thread(lock: threading.Lock) -> None:
    """For PyTorch in this thread. Its idle helpers would spin on the cores that OpenVINO needs."""
    with lock:
        usual = torch.get_num_threads()
        torch.set_num_threads(1)
        # That is now also the count with which any new thread starts, and only another thread can put it back.
        other = threading.Thread(target=torch.set_num_threads, args=(usual,))
        other.start()
        other.join()


def _work_on(job: Callable[[], T], side_by_side: bool) -> T:
    _worker.side_by_side = side_by_side
    with torch.inference_mode():
        return job()
