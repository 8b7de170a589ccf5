"""COCO's protocol, with `max_det` detections per image in place of 100."""

from rafpn.metrics.matching import Matching
from rafpn.metrics.protocol import Protocol

SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}


class Coco(Protocol):
    title, headline, unit = "COCO", "AP", 1

    @property
    def cap(self) -> str:
        return f"the best {self.max_det} detections per image"

    def match(self) -> Matching:
        return self.match_as_coco()

    def compute(self) -> dict[str, float]:
        whole = self.overall
        sized = {name: self.matching.evaluate(areas) for name, areas in SIZES.items()}
        return {
            "AP": whole.mean(whole.ap),
            "AP50": whole.mean(whole.ap, 0.5),
            "AP75": whole.mean(whole.ap, 0.75),
            **{f"AP_{name}": result.mean(result.ap) for name, result in sized.items()},
            "AR": whole.mean(whole.recall),
            **{f"AR_{name}": result.mean(result.recall) for name, result in sized.items()},
        }
