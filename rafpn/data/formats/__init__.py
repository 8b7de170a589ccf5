"""One reader per format. Each takes a data YAML and a split, and gives the same records."""

from rafpn.data.formats import coco, tinyperson, uavdt, visdrone, yolo
from rafpn.data.records import Split
from rafpn.data.spec import DataSpec
from rafpn.errors import InputError


def read_split(spec: DataSpec, split: str, *, need_images: bool = True) -> Split:
    """Scoring result files passes `need_images=False`, so that annotations suffice where the format allows it."""
    if spec.format == "visdrone":
        result = visdrone.read(spec, split)
    elif spec.format == "yolo":
        result = yolo.read(spec, split)
    else:
        result = {"coco": coco, "tinyperson": tinyperson, "uavdt": uavdt}[spec.format].read(spec, split, need_images)
    if not result.records:
        reasons = "".join(f"\n{problem}" for problem in result.problems[:5])
        raise InputError(f"The {split} split of {spec.file} has no usable image.{reasons}")
    return result
