"""`rafpn demo`."""

import time
from argparse import Namespace

from ultralytics import YOLO
from ultralytics.cfg import parse_key_value_pair

from rafpn.data.scenes import write_scenes
from rafpn.errors import InputError
from rafpn.plugin import is_active

SCENE_WH = (512, 384)
RECIPE = {
    "model": "yolov5n-rafpn.yaml",
    "zoom": 1,
    "crop": 192,
    "epochs": 4,
    "batch": 8,
    "nbs": 8,
    "optimizer": "Muon",
    "lr0": 0.004,
    "lrf": 0.05,
    "warmup_epochs": 0.5,
    "scale": 0.2,
    "device": "cpu",
}


def run(args: Namespace) -> None:
    if not is_active():
        raise InputError("RAFPN_DISABLE is set, so the plug-in is off")
    if loose := [setting for setting in args.settings if not setting.partition("=")[2]]:
        raise InputError(f"Write each setting as key=value, not {loose[0]}")
    given = dict(map(parse_key_value_pair, args.settings))
    settings = {key: value for key, value in RECIPE.items() if key != "zoom" or "imgsz" not in given} | given
    started, folder = time.perf_counter(), args.dir.resolve()
    data = write_scenes(folder / "scenes", train=128, val=16, size_wh=SCENE_WH)
    output = {"project": str(folder), "exist_ok": True, "device": settings["device"]}

    model = YOLO(settings.pop("model"))
    model.train(**{"data": str(data), "name": "train", "plots": False, **output, **settings})
    metrics = model.val(data=str(data), name="val", **output)
    model.predict(data.parent / "images" / "val", save=True, verbose=False, name="predict", **output)
    print(
        f"\nAP50 {metrics.box.map50:.3f} on 16 held-out scenes, after {time.perf_counter() - started:.0f} s.\n"
        f"Pictures: {folder / 'predict'}\nWeights:  {model.overrides['model']}\nData:     {data}"
    )
