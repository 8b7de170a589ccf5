"""Train the starter weights, `weights/rafpn-visdrone-n.pt`, and write their score and terms beside them.

    python scripts/train_starter_weights.py --data visdrone2019.yaml

It needs a GPU, and writes nothing unless the model is good and small enough to ship.
"""

import argparse
import sys
from pathlib import Path

import torch
from ultralytics import YOLO
from ultralytics.utils.patches import torch_load

LEAST_AP, MOST_BYTES = 22.0, 6_000_000
FOLDER = Path(__file__).parents[1] / "weights"
CARD = """# Starter weights

`rafpn-visdrone-n.pt` is `yolo26n-rafpn.yaml`, trained from scratch by `scripts/train_starter_weights.py` for
{minutes:g} minutes on one {gpu}.

    yolo predict model=weights/rafpn-visdrone-n.pt source=flight.mp4

It learned from {train:,} training images of VisDrone2019-DET, and scores {AP:.1f} AP and {AP50:.1f} AP50 by the
official protocol on {val:,} validation images. The score of a subset is not comparable with published ones.

VisDrone was collected and labelled by the AISKYEYE team of Tianjin University, under CC BY-NC-SA 3.0. These weights
are for non-commercial research only.
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, help="a VisDrone data YAML")
    parser.add_argument("--minutes", type=float, default=6)
    parser.add_argument("--out", type=Path, default=FOLDER)
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("This needs a GPU: a CPU would take days to reach a score worth shipping.")

    model = YOLO("yolo26n-rafpn.yaml")
    model.train(data=args.data, time=args.minutes / 60, plots=False)
    trainer = model.trainer
    draft = trainer.wdir / "rafpn-visdrone-n.pt"
    shrink(trainer.last, draft)
    scores = YOLO(draft).val(data=args.data, plots=False).official
    if scores["AP"] < LEAST_AP or draft.stat().st_size > MOST_BYTES:
        sys.exit(f"{draft} has {scores['AP']:.1f} AP in {draft.stat().st_size:,} bytes. Not shipped.")
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / draft.name).write_bytes(draft.read_bytes())
    counts = {name: len(split.records) for name, split in trainer.data.splits.items()}
    card = CARD.format(minutes=args.minutes, gpu=torch.cuda.get_device_name(), **counts, **scores)
    (args.out / "README.md").write_text(card, encoding="utf-8")


def shrink(source: Path, target: Path) -> None:
    """Keep the weights and the record, without the run's history or this machine's paths."""
    checkpoint = torch_load(source, map_location="cpu")
    model = checkpoint["model"]
    model.args = {"task": "detect", "imgsz": model.args["imgsz"], "data": "visdrone2019.yaml"}
    kept = {key: checkpoint[key] for key in ("date", "version", "license")}
    torch.save(kept | {"model": model, "train_args": model.args, "epoch": -1}, target)


if __name__ == "__main__":
    main()
