"""A split as a stream of training windows. Workers plan them, and `render` draws them on the training device."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rafpn.data.batches import collate_labels
from rafpn.data.records import ANY_CLASS, Record
from rafpn.data.training.cache import RECENT_LEAST, ImageStore
from rafpn.data.training.crop import LabelledCrop
from rafpn.data.training.render import Plan, render
from rafpn.data.training.windows import Augmentation, Piece, Window, plan_window
from rafpn.media.scale import Scale

RARITY_POWER = 0.5  # an object of a class that is 100 times as rare draws 10 times as many crops
BY_OBJECTS = 0.5  # the share of the crops that go to images by their objects. The rest go by their area.


@dataclass(frozen=True)
class Patch:
    """The stored pixels that a piece needs."""

    start: int  # in the store's atlas
    pitch: int
    maps: tuple[float, ...]  # as `sample_windows` takes them
    pixels: np.ndarray | None  # None where the atlas is on the training device already


EMPTY = Patch(0, 0, (0,) * 6, None)


@dataclass(frozen=True)
class Sample:
    image: int
    layers: list[tuple[Window, list[Patch]]]  # two for MixUp
    blend: float  # the second layer's share


class TrainingSet(torch.utils.data.Dataset):
    """With `cropping`, an epoch shows as many pixels as the scaled images have. Without, it has one window each.

    Crops favour the images with many objects, and the objects of rare classes.
    """

    def __init__(
        self, records: list[Record], scale: Scale, size_wh: tuple[int, int], cropping: bool, augmentation: Augmentation
    ) -> None:
        self.records = records
        self.size_wh = size_wh
        self.cropping = cropping
        self.augmentation = augmentation
        labels = [record.for_training() for record in records]
        object_classes = [classes[classes != ANY_CLASS] for _, classes in labels]
        class_odds = np.bincount(np.concatenate(object_classes)).clip(min=1) ** -RARITY_POWER
        self.sources = [
            LabelledCrop(i, np.array([0, 0, *record.size_wh], float), scale.ratio(record.size_wh), *boxes, class_odds)
            for i, (record, boxes) in enumerate(zip(records, labels))
        ]
        self.store = ImageStore(records, scale, in_bands=cropping)
        self.on_device = False  # whether `render` is given the whole atlas
        self.seed_offset = 0  # a resumed run changes it, so as not to replay its first epoch
        self.windows_per_image = np.ones(len(records))
        if cropping:
            by_area = np.array([np.prod(scale.apply(record.size_wh)) for record in records]) / np.prod(size_wh)
            by_objects = np.array([class_odds[classes].sum() for classes in object_classes])
            by_objects = by_objects * by_area.sum() / by_objects.sum() if by_objects.any() else by_area
            self.windows_per_image = (1 - BY_OBJECTS) * by_area + BY_OBJECTS * by_objects
        self._ends = self.windows_per_image.cumsum()

    def __len__(self) -> int:
        return max(round(self._ends[-1]), 1)

    @cached_property
    def labels(self) -> list[dict[str, np.ndarray]]:
        """Each image's objects as Ultralytics' data sets list them, for its plots and class weights."""
        batches = (collate_labels([(s.boxes_xyxy, s.classes)], r.size_wh) for s, r in zip(self.sources, self.records))
        return [{"cls": batch["cls"].numpy(), "bboxes": batch["bboxes"].numpy()} for batch in batches]

    def __getitem__(self, index: int) -> Sample:
        rng = np.random.default_rng((np.random.randint(2**31), self.seed_offset))
        first = self._image_at((index + rng.random()) / len(self))
        if not self.on_device and self.store.atlas is None:
            draw = self._draw_from_recent(first, rng)
            sources = [self._held(first) if first in self.store.recent else draw()]
        else:
            draw = partial(self._draw_from_all, rng)
            sources = [self.sources[first]]
        if rng.random() < self.augmentation.mixup:
            sources.append(draw())
        windows = [plan_window(s, draw, self.size_wh, self.cropping, self.augmentation, rng) for s in sources]
        layers = [(window, [self._patch(piece) for piece in window.pieces]) for window in windows]
        return Sample(sources[0].image, layers, rng.beta(32, 32))

    def _draw_from_all(self, rng: np.random.Generator) -> LabelledCrop:
        return self.sources[self._image_at(rng.random())]

    def _draw_from_recent(self, wanted: int, rng: np.random.Generator) -> Callable[[], LabelledCrop]:
        """Decoding costs more than many windows. So each band is decoded about once an epoch, and stays a while."""
        store = self.store
        windows_per_band = self.windows_per_image / store.bands
        if len(store.recent) < RECENT_LEAST or rng.random() * windows_per_band[wanted] < 1:
            store.hold(wanted, int(rng.integers(store.bands[wanted])))
        recent = np.array(list(store.recent))
        odds = windows_per_band[recent] / windows_per_band[recent].sum()
        return lambda: self._held(rng.choice(recent, p=odds))

    def _held(self, image: int) -> LabelledCrop:
        """The part of an image that the store holds."""
        source = self.sources[image]
        if self.store.bands[image] == 1:
            return source
        band = self.store.recent[image]
        width, height = self.records[image].size_wh
        top, bottom = np.array([band.top, band.top + len(band.pixels)]) * height / self.store.sizes_wh[image, 1]
        return source.within(np.array([0, top, width, bottom]))

    def _image_at(self, share: float) -> int:
        return min(int(np.searchsorted(self._ends, share * self._ends[-1], "right")), len(self.records) - 1)

    def _patch(self, piece: Piece | None) -> Patch:
        if piece is None:
            return EMPTY
        stored_wh = self.store.sizes_wh[piece.image]
        density = stored_wh / self.records[piece.image].size_wh
        low = np.floor(piece.rect[:2] * density + 1e-6).astype(int).clip(max=stored_wh - 1)
        high = np.ceil(piece.rect[2:] * density - 1e-6).astype(int).clip(low + 1, stored_wh)
        gain = density / piece.ratio
        maps = tuple(np.column_stack((gain, -piece.offset * gain - low, high - low)).flat)
        if self.on_device:
            return Patch(self.store.starts[piece.image] + low[1] * stored_wh[0] + low[0], stored_wh[0], maps, None)
        return Patch(0, high[0] - low[0], maps, self.store.read(piece.image, low, high))

    def collate_fn(self, samples: list[Sample]) -> dict[str, Any]:
        mixed = [i for i, sample in enumerate(samples) if len(sample.layers) > 1]
        layers = [sample.layers[0] for sample in samples] + [samples[i].layers[1] for i in mixed]
        rows, maps, parts, end = [], [], [np.zeros(1, np.int32)], 1
        for _, patches in layers:
            starts = []
            for patch in patches:
                starts.append(patch.start if patch.pixels is None else end)
                if patch.pixels is not None:
                    parts.append(patch.pixels)
                    end += patch.pixels.size
            rows.append([(start, patch.pitch) for start, patch in zip(starts, patches)] * (4 // len(patches)))
            maps.append([patch.maps for patch in patches] * (4 // len(patches)))

        windows = [[window for window, _ in sample.layers] for sample in samples]
        labels = [(np.vstack([w.boxes_xyxy for w in ws]), np.hstack([w.classes for w in ws])) for ws in windows]
        return {
            **collate_labels(labels, self.size_wh),
            "im_file": [str(self.records[sample.image].image) for sample in samples],
            "plan": {
                "atlas": torch.from_numpy(np.concatenate(parts, axis=None)),
                "rows": torch.from_numpy(np.array(rows, np.int64)).permute(2, 0, 1),
                "maps": torch.from_numpy(np.array(maps, np.float32)).permute(2, 0, 1),
                "to_plane": torch.from_numpy(np.array([window.to_plane for window, _ in layers], np.float32)),
                "colour": torch.from_numpy(np.array([window.colour for window, _ in layers], np.float32)),
                "mixed": torch.tensor(mixed, dtype=torch.long),
                "blend": torch.tensor([samples[i].blend for i in mixed]),
            },
        }

    def render(
        self, plan: Plan, device: torch.device, atlas: Tensor | None, size_wh: tuple[int, int], fast: bool = True
    ) -> Tensor:
        """A batch's images. `size_wh` may differ from the planned size."""
        return render(plan, device, atlas, self.size_wh, size_wh, fast)
