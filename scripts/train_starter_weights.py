"""Train the weights that ship in `weights/`. Run the same command again to go on after an interruption.

    python scripts/train_starter_weights.py coarse --data visdrone2019.yaml --minutes 42
    python scripts/train_starter_weights.py visdrone --data visdrone2019.yaml --minutes 42
    python scripts/train_starter_weights.py thermal-coarse --data hituav.yaml --minutes 25
    python scripts/train_starter_weights.py thermal-fine --data hituav.yaml --minutes 112
    python scripts/train_starter_weights.py thermal --data hituav.yaml --minutes 106

`coarse` sees the images at three quarters of their final size, where a step shows nearly twice as many objects.
`visdrone` goes on from it. `thermal-coarse` starts from the shipped VisDrone weights, and the last two go on from
it with the images enlarged. `--start` names other weights.
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from ultralytics import YOLO
from ultralytics.nn.tasks import yaml_model_load
from ultralytics.utils.patches import torch_load

MODEL = "rafpn-n.yaml"
MOST_BYTES = 6_000_000
WEIGHTS = Path(__file__).parents[1] / "weights"


@dataclass(frozen=True)
class Stage:
    start: str  # a model, or an earlier stage
    settings: dict[str, Any]
    ships_as: str | None = None
    data_name: str | None = None  # of the bundled YAML that the shipped checkpoint names


COARSE = {"imgsz": 1152, "crop": 384, "batch": 10, "nbs": 10, "scale": [0.7, 1.3], "lr0": 0.003, "lrf": 0.5}
ENLARGED = {"zoom": 1.5, "scale": [0.7, 1.25], "lrf": 0.005}
STAGES = {
    "coarse": Stage(MODEL, COARSE | {"backbone_lr": 1.0}),
    "visdrone": Stage(
        "coarse",
        {"imgsz": 1536, "crop": 448, "scale": [0.65, 1.3], "lr0": 0.0015, "lrf": 0.005, "warmup_epochs": 0.03},
        "rafpn-visdrone-n.pt",
        "visdrone2019.yaml",
    ),
    "thermal-coarse": Stage("rafpn-visdrone-n.pt", {"crop": 480, "lr0": 0.003}),
    "thermal-fine": Stage("thermal-coarse", ENLARGED | {"crop": 384, "lr0": 0.0015, "warmup_epochs": 0.05}),
    "thermal": Stage(
        "thermal-fine",
        ENLARGED | {"crop": 448, "lr0": 0.001, "backbone_lr": 0.5, "warmup_epochs": 0.03},
        "rafpn-thermal-n.pt",
        "hituav.yaml",
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stage", choices=STAGES)
    parser.add_argument("--data", required=True)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--start")
    parser.add_argument("--dir", type=Path, default=Path("runs/starter"))
    parser.add_argument("--out", type=Path, default=WEIGHTS)
    args = parser.parse_args()

    stage = STAGES[args.stage]
    folder = args.dir.resolve()
    start = args.start or (last_of(folder, stage.start) if stage.start in STAGES else stage.start)
    settings = stage.settings | {"data": args.data, "time": args.minutes / 60}
    last = train(start, folder, args.stage, settings)
    if stage.ships_as:
        ship(last, args.out / stage.ships_as, stage.data_name)


def last_of(folder: Path, stage: str) -> Path:
    return folder / stage / "weights" / "last.pt"


def train(start: str | Path, folder: Path, name: str, settings: dict[str, Any]) -> Path:
    """Start, resume or look up a stage. Its last weights count, so that val chooses nothing but the thresholds."""
    last = last_of(folder, name)
    if not last.exists():
        YOLO(start).train(**settings, project=folder, name=name, exist_ok=True, val=False, plots=False, cache="ram")
    elif torch_load(last, map_location="cpu")["optimizer"] is not None:
        YOLO(last).train(resume=True, time=settings["time"])
    return last


def ship(source: Path, target: Path, data_name: str | None) -> None:
    """Keep the weights and the record, without the run's history or this machine's paths, and with today's recipe."""
    checkpoint = torch_load(source, map_location="cpu")
    model = checkpoint["model"]
    model.args = {"task": "detect", "imgsz": model.args["imgsz"], "data": data_name}
    recipe = yaml_model_load(MODEL)
    model.yaml |= {key: recipe[key] for key in ("defaults", "fine_tuning")}
    vars(model).pop("pt_path", None)
    kept = {key: checkpoint[key] for key in ("date", "version", "license")}
    draft = source.with_name(target.name)
    torch.save(kept | {"model": model, "train_args": model.args, "epoch": -1}, draft)
    if draft.stat().st_size > MOST_BYTES:
        sys.exit(f"{draft} has {draft.stat().st_size:,} bytes, which is too large to ship")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(draft.read_bytes())
    print(f"Wrote {target}. Put its score from `yolo val` in the README beside it.")


if __name__ == "__main__":
    main()
