"""TinyPerson's official evaluator, quirks included."""

from rafpn.metrics.boxes import Found
from rafpn.metrics.curves import sampled_ap
from rafpn.metrics.matching import Matching, Rules
from rafpn.metrics.protocol import Protocol

CAP = 200
RULES = Rules((0.25, 0.5, 0.75), sampled_ap, every_ignored_truth_is_a_region=True, id_zero_is_no_hit=True)
BINS = {
    "all": (1, 1e10),
    "tiny": (1, 400),
    "tiny1": (1, 64),
    "tiny2": (64, 144),
    "tiny3": (144, 400),
    "small": (400, 1024),
    "reasonable": (1024, 1e10),
}


class TinyPerson(Protocol):
    title, headline, unit = "TinyPerson", "AP50_tiny", 1
    areas = BINS["all"]
    cap = f"the best {CAP} detections per image"

    def match(self) -> Matching:
        found = Found.of([image.best(CAP) for image in self.detections])
        return Matching(self.truths, found, len(self.split.names), RULES)

    def compute(self) -> dict[str, float]:
        results = {name: self.matching.evaluate(areas) for name, areas in BINS.items()}
        return {
            f"{kind}{threshold * 100:.0f}_{name}": result.mean(result.ap if kind == "AP" else result.recall, threshold)
            for kind in ("AP", "AR")
            for threshold in RULES.thresholds
            for name, result in results.items()
        }
