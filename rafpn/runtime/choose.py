"""The one place that decides how a network runs: its runtime, number type, memory layout and threads."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import MethodType
from typing import Any

import torch
from ultralytics.nn.modules import Detect
from ultralytics.nn.modules.block import Attention
from ultralytics.utils import WINDOWS

from rafpn.inference.inputs import InputFormat
from rafpn.inference.tiling import WHOLE_FRAME_PIXELS
from rafpn.nn import PyramidDetect
from rafpn.runtime import openvino_graph
from rafpn.runtime.cpu import thread_count, tune_cpu
from rafpn.runtime.cpu_network import CpuNetwork
from rafpn.runtime.cpu_training import has_native_bfloat16, tuned_for_cpu_training
from rafpn.runtime.cuda_graphs import use_graphs
from rafpn.runtime.split import can_split

# A CPU is fastest on batches that stay in its cache, and an accelerator on large ones.
CPU_BATCH_PIXELS = 2**20
ACCELERATOR_BATCH_PIXELS = 2**23
CPU_ATTENTION_PIXELS = 2**22


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype  # of the network's input
    memory_format: torch.memory_format
    threads: int | None  # None beside an accelerator, where they stay as they are
    fast: bool  # whether modules take their tuned form
    graphs: bool  # whether CUDA graphs may be used
    converts: bool  # whether a large job may move to OpenVINO

    @property
    def rough_dtype(self) -> torch.dtype:
        """The fastest type for products that need few digits. Emulated bfloat16 takes 20 times as long as float32."""
        return torch.float32 if self.device.type == "cpu" and not has_native_bfloat16() else torch.bfloat16

    def input_format(self, most_views: int) -> InputFormat:
        most_pixels = CPU_BATCH_PIXELS if self.device.type == "cpu" else ACCELERATOR_BATCH_PIXELS
        return InputFormat(self.device, self.dtype, self.memory_format, most_views, most_pixels)

    def whole_pixels(self, model: Any) -> int:
        """The most in a frame that runs whole. Attention over all of a 4K frame takes a CPU longer than its tiles."""
        attends = isinstance(model, torch.nn.Module) and any(isinstance(layer, Attention) for layer in model.modules())
        return CPU_ATTENTION_PIXELS if attends and self.device.type == "cpu" else WHOLE_FRAME_PIXELS

    def cpu_network(self, model: Any, plain: Callable[..., Any]) -> CpuNetwork | None:
        """What should stand for a model that `plain` runs, if anything. It takes bytes."""
        if self.threads and self.converts and can_split(model) and openvino_graph.is_available():
            return CpuNetwork(model, plain, self.threads)
        return None

    def prepare_process(self) -> None:
        """Call it after Ultralytics has selected the device, which resets the threads."""
        if self.threads:
            tune_cpu(self.threads)

    def prepare_for_training(self, model: torch.nn.Module) -> None:
        set_fast(model, self.fast)
        model.to(memory_format=self.memory_format)

    @contextmanager
    def training(self, network: Any, amp: bool, may_capture: bool) -> Iterator[None]:
        """Tunes this very object's steps. On a CPU, `amp` means bfloat16, to compute in or else to store in."""
        with ExitStack() as tuning:
            use_graphs(network, self.device, self.graphs and may_capture)
            tuning.callback(use_graphs, network, self.device, False)
            if self.fast and self.device.type == "cpu":
                bfloat16 = amp and has_native_bfloat16()
                tuning.enter_context(tuned_for_cpu_training(network, bfloat16, rounds_maps=amp and not bfloat16))
            yield

    def prepare_for_inference(self, model: Any, max_det: int = 300, agnostic: bool = False) -> None:
        """Change our own copy of a PyTorch model, stock or not. An export is left as it is.

        `max_det` and `agnostic` are for end-to-end heads, which select their detections themselves.
        """
        self.prepare_process()
        if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
            return
        set_fast(model, self.fast)
        use_graphs(model, self.device, self.graphs)
        if self.memory_format == torch.channels_last:
            model.to(memory_format=torch.channels_last)
        for head in model.modules():
            if isinstance(head, Detect) and type(head)._get_decode_boxes is Detect._get_decode_boxes:
                head._get_decode_boxes = MethodType(PyramidDetect._get_decode_boxes, head)  # decodes in float32
                head.max_det = max_det
                head.agnostic_nms = agnostic


def choose(
    device: torch.device,
    *,
    fast: bool = True,
    half: bool = False,
    channels_last: bool | None = None,
    compiled: bool = False,
    exported: bool = False,
) -> Runtime:
    """`channels_last` is the user's wish, if any. `exported` means any runtime but PyTorch's eager one."""
    if exported:  # TensorRT, NCNN and MNN read the input's memory as NCHW, whatever its strides say
        channels_last = False
    elif channels_last is None:
        channels_last = fast and (device.type == "cpu" or (device.type == "cuda" and not WINDOWS))
    return Runtime(
        device=device,
        dtype=torch.half if half else torch.float,
        memory_format=torch.channels_last if channels_last else torch.contiguous_format,
        threads=thread_count() if device.type == "cpu" else None,
        fast=fast,
        graphs=fast and not compiled,
        converts=fast and not compiled and not exported and device.type == "cpu",
    )


def set_fast(model: torch.nn.Module, fast: bool) -> None:
    """Choose between the tuned and the plain form, in each module of ours that has both."""
    for module in model.modules():
        if any("fast" in vars(kind) and kind.__module__.startswith("rafpn.") for kind in type(module).__mro__):
            module.fast = fast  # type: ignore[assignment]
