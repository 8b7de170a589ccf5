"""A data YAML: where a data set is, in which format, and with which classes."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rafpn.errors import InputError, near_matches
from rafpn.files import bundled, locate, read_yaml

FORMATS = ("visdrone", "tinyperson", "uavdt", "coco", "yolo")
SPLITS = ("train", "val", "test")
DOWNLOADS = {
    "visdrone": "Get Task 1's trainset and valset (and testset-dev) from https://github.com/VisDrone/VisDrone-Dataset, "
    "and unpack them in {root}, so that it holds VisDrone2019-DET-train/ and VisDrone2019-DET-val/.",
    "tinyperson": "Get tiny_set from https://github.com/ucas-vg/TinyBenchmark, and unpack it and the archives in it "
    "as {root}, so that it holds annotations/, train/ and test/.",
    "uavdt": "Get UAVDT-Benchmark-M and the DET/MOT toolkit from https://sites.google.com/view/grli-uavdt, and unpack "
    "them in {root}, so that it holds UAV-benchmark-M/ and UAV-benchmark-MOTD_v1.0/.",
}


@dataclass(frozen=True)
class DataSpec:
    file: Path
    format: str
    root: Path
    sources: dict[str, list[Path]]  # per split: image folders, or text files that list images
    annotations: dict[str, Path]  # per split, for COCO
    names: list[str] | None
    keypoint_columns: int = 0  # after each box of a YOLO pose data set

    def images(self, split: str) -> list[Path]:
        """A split's sources, which must exist."""
        if split not in self.sources:
            raise InputError(f"{self.file} has no `{split}:` line")
        return [self.existing(source) for source in self.sources[split]]

    def existing(self, path: Path) -> Path:
        if not path.exists():
            advice = DOWNLOADS.get(self.format, "").format(root=self.root)
            raise InputError(
                f"{path} does not exist.\n{advice}\nIf the data is elsewhere, set `path:` in {self.file} or in a copy "
                "of it, or move Ultralytics' datasets folder with `yolo settings datasets_dir=FOLDER`."
            )
        return path

    def fixed_names(self, official: list[str]) -> list[str]:
        """A benchmark's class names. The YAML may rename them, but their number and order are the benchmark's."""
        names = self.names or official
        if len(names) != len(official) or (names != official and sorted(names) == sorted(official)):
            raise InputError(
                f"{self.file}: the classes of {self.format} are, in order: {', '.join(official)}. List them all, and "
                "choose among them with `classes=` or `single_cls=True`."
            )
        return names


def find_data_yaml(name: str | Path) -> Path:
    if file := locate(Path(name), "data"):
        return file.resolve()
    raise InputError(f"There is no data YAML {name}. {near_matches(Path(name).name, bundled('data'))}")


def read_data_yaml(file: Path) -> dict[str, Any]:
    return {str(key).lower(): value for key, value in read_yaml(file).items()}


def parse_spec(file: Path, content: dict[str, Any], datasets_folder: Callable[[], Path]) -> DataSpec:
    """A relative `path:` is looked for in the working folder, then in the datasets folder, then beside the YAML."""

    def as_path(value: Any, key: str) -> Path:
        if not isinstance(value, (str, int, Path)):
            raise InputError(f"{file}: `{key}:` must be a path, not {value!r}")
        return Path(str(value).strip().replace("\\", "/")).expanduser()

    kind = str(content.get("format") or "yolo").strip().lower()
    if kind not in FORMATS:
        raise InputError(f"{file}: unknown format {kind!r}. {near_matches(kind, FORMATS)}")
    root = as_path(content.get("path") or file.parent, "path")
    if not root.is_absolute() and not root.exists():
        usual, beside = datasets_folder() / root, file.parent / root
        root = beside if beside.exists() and not usual.exists() else usual
    root = root.resolve()

    def under_root(value: Any, key: str) -> Path:
        path = as_path(value, key)
        if path.parts[:1] == ("..",) and not (root / path).exists():  # as Roboflow writes them
            return root.joinpath(*path.parts[1:])
        return root / path

    listed = {split: value if isinstance(value, list) else [value] for split in SPLITS if (value := content.get(split))}
    annotations = content.get("annotations") or {}
    if not isinstance(annotations, dict):
        raise InputError(f"{file}: write `annotations: {{train: FILE.json, val: FILE.json}}`")
    points, dimensions = content.get("kpt_shape") or (0, 0)
    return DataSpec(
        file,
        kind,
        root,
        {split: [under_root(value, split) for value in values] for split, values in listed.items()},
        {split: under_root(value, "annotations") for split, value in annotations.items()},
        _names(file, content),
        points * dimensions,
    )


def _names(file: Path, content: dict[str, Any]) -> list[str] | None:
    names, count = content.get("names"), content.get("nc")
    if names is None:
        return [f"class_{i}" for i in range(int(count))] if count else None
    if isinstance(names, dict):
        by_number = {str(key): name for key, name in names.items()}
        if set(by_number) != {str(i) for i in range(len(names))}:
            raise InputError(f"{file}: the keys of `names:` must run from 0 to {len(names) - 1}")
        names = [by_number[str(i)] for i in range(len(names))]
    if not isinstance(names, list) or not names:
        raise InputError(f"{file}: `names:` must be a list, such as [person, car]")
    if count is not None and str(count) != str(len(names)):
        raise InputError(f"{file}: `nc: {count}` disagrees with the {len(names)} names")
    return [str(name) for name in names]
