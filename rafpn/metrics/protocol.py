"""What the protocols share."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import ClassVar

from rafpn.data.records import Detections, Split
from rafpn.metrics.boxes import Found, Truths
from rafpn.metrics.curves import sampled_ap
from rafpn.metrics.matching import ANY_AREA, TEN_THRESHOLDS, Evaluation, Matching, Rules

COCO_RULES = Rules(TEN_THRESHOLDS, sampled_ap)


class Protocol(ABC):
    """The scoring of one set of detections, one `Detections` per record of the split."""

    title: ClassVar[str]
    headline: ClassVar[str]  # the key that ranks checkpoints
    unit: ClassVar[int]  # 100 for percent, 1 for fractions
    ignores_classes: ClassVar[bool] = False
    areas: ClassVar[tuple[float, float]] = ANY_AREA  # of the objects that count

    def __init__(self, split: Split, detections: list[Detections], max_det: int) -> None:
        self.split, self.detections, self.max_det = split, detections, max_det
        self.truths = Truths.of(split.records)

    @property
    @abstractmethod
    def cap(self) -> str:
        """How many detections count, in words."""

    @abstractmethod
    def match(self) -> Matching:
        """Apply the protocol's filters and caps."""

    @abstractmethod
    def compute(self) -> dict[str, float]:
        """The official keys, in the official unit."""

    @cached_property
    def matching(self) -> Matching:
        return self.match()

    @cached_property
    def overall(self) -> Evaluation:
        return self.matching.evaluate(self.areas)

    @cached_property
    def scores(self) -> dict[str, float]:
        return self.compute()

    @cached_property
    def standard(self) -> tuple[Matching, Evaluation]:
        """AP over ten thresholds, for Ultralytics' mAP columns. It is COCO's where the protocol has none."""
        if self.matching.rules.thresholds == TEN_THRESHOLDS:
            return self.matching, self.overall
        matching = self.match_as_coco()
        return matching, matching.evaluate()

    def match_as_coco(self) -> Matching:
        found = Found.of([image.best(self.max_det) for image in self.detections])
        return Matching(self.truths, found, len(self.split.names), COCO_RULES)

    def extras(self) -> list[str]:
        """Further lines for the report."""
        return []
