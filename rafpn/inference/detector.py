"""Detection on images of any size, by any network: cut, batch, run, select and merge.

Detections are (D, 6), best first: x1, y1, x2, y2 in the source's pixels, score and class.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rafpn.inference.inputs import ArrayImage, Image, InputFormat, Slot, ViewBatch, view_batches
from rafpn.inference.postprocess import NetworkOutput, Postprocessor
from rafpn.inference.schedule import Scheduler, started_ahead
from rafpn.inference.tiling import Layout, Tiling
from rafpn.media.scale import Scale


@dataclass(frozen=True)
class Candidates:
    """What the network found in each view of one image, before NMS."""

    image_index: int
    layout: Layout
    per_view: list[Any]  # tensors, and None for a blank tile


class Collector:
    """Regroups by image what comes by batch. An image's views may span batches."""

    def __init__(self) -> None:
        self._per_view: list[Tensor | None] = []

    def add(self, slots: list[Slot], per_view: Sequence[Tensor | None]) -> Iterator[Candidates]:
        """Yields the images that these views complete."""
        for slot, found in zip(slots, per_view, strict=True):
            self._per_view.append(found)
            if len(self._per_view) == len(slot.layout.views):
                yield Candidates(slot.image_index, slot.layout, self._per_view)
                self._per_view = []


@dataclass(frozen=True)
class TiledDetector:
    """`detect` does it all. Its three steps serve callers that time them apart, or run the network themselves.

    `network` takes (B, 3, H, W) RGB in `input_format`. It gives (B, 4 + classes, N): each box's centre and size in
    the input's pixels, and its scores. An end-to-end network gives (B, N, 6) finished rows. With a `scheduler`, it is
    called from several threads at once.
    """

    network: Callable[[Tensor], NetworkOutput]
    tiling: Tiling
    postprocessor: Postprocessor
    input_format: InputFormat = field(default_factory=InputFormat)
    scheduler: Scheduler | None = None

    def detect(self, images: Iterable[Image]) -> list[Tensor]:
        return [self.select(candidates) for candidates in self.run(self.batches(images))]

    def at_scale(self, scale: Scale) -> "TiledDetector":
        return replace(self, tiling=replace(self.tiling, scale=scale))

    def batches(self, images: Iterable[Image]) -> Iterator[ViewBatch]:
        return view_batches(((image, self.tiling.layout(image.size_wh)) for image in images), self.input_format)

    def run(self, batches: Iterable[ViewBatch]) -> Iterator[Candidates]:
        """Each batch carries its layouts, so batches of several scales may follow each other."""
        collector = Collector()
        for batch, started in started_ahead(batches, self._candidates, self.scheduler):
            found: Sequence[Tensor | None]
            if batch.needs_network:
                found = started.result() if started else self._candidates(batch)
            else:
                found = [slot.started.result()[0] if slot.started else None for slot in batch.slots]
            found = [None if slot.is_blank else own for slot, own in zip(batch.slots, found, strict=True)]
            yield from collector.add(batch.slots, found)

    def start(self, image: ArrayImage, layout: Layout) -> None:
        """Begin on a frame before its turn. The `run` that shows it at this layout must not have a lower `conf`."""
        assert self.scheduler
        for batch in view_batches([(image, layout)], replace(self.input_format, most_views=1)):
            job = partial(self._candidates, batch)
            if batch.needs_network and (started := self.scheduler.start(job, batch.pixels, alone=False)):
                image.started[batch.slots[0].view] = started

    def select(self, candidates: Candidates) -> Tensor:
        """The detections, on the network's device."""
        job = partial(self._select, candidates)
        return self.scheduler.beside(job) if self.scheduler else job()

    def _select(self, candidates: Candidates) -> Tensor:
        searched = [found for found in candidates.per_view if found is not None]
        device = searched[0].device if searched else self.input_format.device
        selected = iter(self.postprocessor.in_views(searched) if searched else [])
        per_view = [torch.zeros(0, 6) if found is None else next(selected) for found in candidates.per_view]
        found = self.postprocessor.in_frame(per_view, candidates.layout)
        return found.to(device, non_blocking=device.type == "cuda")

    def _candidates(self, batch: ViewBatch) -> list[Tensor]:
        frame_views = max(len(slot.layout.views) for slot in batch.slots)
        return self.postprocessor.candidates(self.network(batch.pixels), frame_views)
