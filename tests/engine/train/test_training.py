import csv
import json
import math
import shutil
import socket
import subprocess
import time
from copy import deepcopy
from pathlib import Path

import pytest
import torch
from ultralytics import YOLO
from ultralytics.nn.tasks import load_checkpoint

from rafpn.engine.train.clock import Clock
from rafpn.engine.train.muon import Muon
from rafpn.errors import InputError
from support import QUICK, benchmark_yaml, command, run, sample, write

SMALL = QUICK | {"imgsz": 96}


def weights(file):
    return load_checkpoint(file)[0].state_dict()


def train(model, data, **settings):
    model = YOLO(model)
    model.train(data=data, **(SMALL | settings), project=Path.cwd())
    return model


def results(folder):
    with (Path(folder) / "results.csv").open() as file:
        return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(file)]


def test_the_main_job_through_the_command_line():
    data = benchmark_yaml("tinyperson", sample("tinyperson/tiny_set"))
    here = {"project": Path.cwd(), "device": "cpu"}
    output = run("yolo", "train", model="models/yolov5n-rafpn.yaml", data=data, imgsz=160, epochs=1, **here).stdout
    for text in ("optimizer=SGD", "batch=4", "anchors:", "2 px or less", "zoom=1 would show", "TinyPerson protocol"):
        assert text in output
    assert "metrics/tinyperson_AP50_tiny" in results("train")[0]
    assert Path("train/results.png").exists()

    output = run("yolo", "val", model="train/weights/best.pt", save_json=True, **here).stdout
    scores = json.loads(run("rafpn", "score", "val/predictions.json", "--data", data, "--json").stdout)
    assert "the best 200 detections per image" in output
    assert all(f"{key}={value:.4f}" in output for key, value in scores.items())

    output = run(
        "yolo",
        "predict",
        model="train/weights/best.pt",
        source=sample("tinyperson/tiny_set/test/labeled_images"),
        **here,
    ).stdout
    assert "160x160" in output
    assert len(list(Path("predict").glob("*.jpg"))) == 8


def test_the_same_seed_gives_the_same_weights(scenes):
    first, again, other = (train("yolov5n-rafpn.yaml", scenes, seed=seed, nbs=4).trainer.last for seed in (3, 3, 4))
    torch.testing.assert_close(weights(first), weights(again), atol=0, rtol=0)
    assert not torch.equal(weights(first)["model.0.conv.weight"], weights(other)["model.0.conv.weight"])


def test_training_resumes_after_a_kill(scenes):
    settings = QUICK | {"model": "yolo26n-rafpn.yaml", "data": scenes, "zoom": 1, "crop": 96, "epochs": 4}
    last = Path("train/weights/last.pt")
    with subprocess.Popen(
        command("yolo", "train", **settings, project=Path.cwd()), stdout=subprocess.DEVNULL
    ) as process:
        while not last.exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    done = load_checkpoint(last)[1]["epoch"] + 1
    assert 1 <= done < 4
    assert f"from epoch {done + 1} to 4" in run("yolo", "train", "resume", model=last).stdout
    rows = results("train")
    assert rows[-1]["epoch"] == 4
    assert [row["time"] for row in rows] == sorted(row["time"] for row in rows)
    saved = YOLO(last).model.rafpn
    assert [saved[key] for key in ("version", "zoom", "crop", "iou", "max_det")] == [2, 1, 96, 0.6, 3000]
    assert len(saved["thresholds"]) == len(saved["object_sizes"]) == 2


def test_a_kill_while_saving_leaves_the_last_checkpoint_whole(scenes, monkeypatch):
    model, write_bytes = YOLO("yolov5n-rafpn.yaml"), Path.write_bytes

    def die_half_way(path, content):
        write_bytes(path, content[: len(content) // 2])
        raise KeyboardInterrupt

    model.add_callback("on_model_save", lambda _: monkeypatch.setattr(Path, "write_bytes", die_half_way))
    with pytest.raises(KeyboardInterrupt):
        model.train(data=scenes, **(SMALL | {"epochs": 2}), project=Path.cwd())
    assert load_checkpoint(model.trainer.last)[1]["epoch"] == 0


def test_a_read_only_data_set_is_untouched_and_no_network_is_used(scenes, monkeypatch, log):
    root = Path(shutil.copytree(scenes.parent, "data"))
    with (root / "images/train/scene0000.jpg").open("ab") as image:
        image.write(b"trailing bytes, as drones write them")
    with (root / "labels/train/scene0001.txt").open("a") as labels:
        labels.write("0 0.5 oops 0.1 0.1\n")
    before = {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}
    for path in [*before, root]:
        path.chmod(0o555)
    lookups = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args, **_: lookups.append(args) or [])
    train("yolo26n.yaml", root / "scenes.yaml", cache="disk", plots=True, cutmix=0.5, mixup=0.5, multi_scale=0.3)
    assert {path: path.is_file() and path.read_bytes() for path in root.rglob("*")} == before
    assert lookups == []
    assert "cutmix= has no effect" in log.text
    assert "scene0001.txt:" in log.text
    assert Path("train/problems_train.txt").read_text().endswith("'oops' is not a number; row skipped\n")
    for path in [*before, root]:
        path.chmod(0o755)


def test_a_stock_model_trained_with_our_keys_loads_without_rafpn(scenes):
    model = train("yolo26n.yaml", scenes, imgsz=None, zoom=1, crop=64, cache=False)
    script = f"""
import sys
from ultralytics import YOLO
for name in [name for name in sys.modules if name.startswith("rafpn")] + ["rafpn"]:
    sys.modules[name] = None
model = YOLO({str(model.trainer.best)!r})
print(model.predict({str(scenes.parent / "images/val/scene0000.jpg")!r})[0].orig_shape, model.overrides["imgsz"])
"""
    assert "(128, 192) 192" in run("python", "-c", script, env={"RAFPN_DISABLE": "1"}).stdout


def test_training_on_from_a_checkpoint_keeps_recipe_and_anchors_and_takes_the_datas_scale(scenes):
    write("d.yaml", scenes.read_text() + f"path: {scenes.parent}\ndefaults: {{lr0: 0.005, imgsz: 128}}")
    first = train(
        write("yolov5n-wide.yaml", f"base: yolov5l-rafpn.yaml\nanchors: {[[99] * 6] * 4}"), "d.yaml", imgsz=64
    )
    assert first.model.model[-1].anchor_wh.max() < 20  # refitted
    second = YOLO(first.trainer.best)
    second.train(data="d.yaml", **QUICK, project=Path.cwd())
    args = second.trainer.args
    assert (args.imgsz, args.lr0, args.optimizer, args.cos_lr) == (128, 0.005, "SGD", True)
    assert torch.equal(second.model.model[-1].anchor_wh, first.model.model[-1].anchor_wh)


def test_a_timed_run_follows_the_clock_and_validates_sparingly(scenes, monkeypatch):
    model, rates, mosaics = YOLO("yolo26n-rafpn.yaml"), [], []
    monkeypatch.setattr(
        "rafpn.engine.train.schedule.ScheduledTrainer._read_clock", lambda _: float(len(rates))
    )  # a second a step

    def note(trainer):
        rates.append(trainer.optimizer.param_groups[0]["lr"])
        mosaics.append(trainer.train_loader.dataset.augmentation.mosaic)

    model.add_callback("on_train_batch_end", note)
    monkeypatch.setattr("rafpn.engine.train.schedule.Clock", lambda *_: Clock(40))
    model.train(
        data=scenes, **(QUICK | {"imgsz": 96, "crop": 96, "batch": 2}), time=1, close_mosaic=10, project=Path.cwd()
    )
    assert len(rates) == 40
    assert rates[20] == pytest.approx(0.002 * 0.505)
    assert rates[-1] < 0.002 * 0.05
    assert mosaics == [1] * 36 + [0] * 4
    assert sum(not math.isnan(row["metrics/coco_AP"]) for row in results("train")) == 1


def test_best_pt_is_the_epoch_with_the_best_official_score(trained):
    """The averaged weights are sound in the second of three epochs alone."""
    model = YOLO(trained[0])
    sound = deepcopy(model.model.state_dict())

    def set_weights(trainer):
        trainer.ema.ema.load_state_dict({name: value * (trainer.epoch == 1) for name, value in sound.items()})

    model.add_callback("on_train_epoch_end", set_weights)
    narrowed = {"data": trained[1], "protocol": "visdrone", "classes": [1], "project": Path.cwd()}
    model.train(**QUICK | {"epochs": 3, "crop": 64, "zoom": 1, "fraction": 1 / 24}, **narrowed)
    first, second, third = (row["metrics/visdrone_AP"] for row in results("train"))
    assert second > max(first, third) + 0.05
    best, last = (YOLO(f"train/weights/{name}.pt").val(**narrowed, plots=False) for name in ("best", "last"))
    assert (best.fitness, last.fitness) == pytest.approx((second, third), abs=0.01)
    assert best.fitness == pytest.approx(best.official["AP"] / 100) == pytest.approx(best.box.map)
    assert len(model.trainer.train_loader.dataset.records) == 2
    assert best.box.ap_class_index.tolist() == [1]


@pytest.mark.parametrize(("optimizer", "shares"), [("Muon", [1, 0.8, 0.6, 0.4]), ("SGD", [1, 1, 0.6, 0.6])])
def test_muons_rate_falls_with_each_step_and_the_papers_with_each_epoch(scenes, optimizer, shares):
    model, rates = YOLO("yolov5n-rafpn.yaml"), []
    model.add_callback("on_train_batch_end", lambda trainer: rates.append(trainer.optimizer.param_groups[0]["lr"]))
    schedule = {"optimizer": optimizer, "lr0": 0.001, "lrf": 0.2, "cos_lr": False, "warmup_epochs": 0}
    model.train(data=scenes, **SMALL | schedule | {"epochs": 2, "batch": 4, "val": False}, project=Path.cwd())
    assert rates == pytest.approx([0.001 * share for share in shares])


def test_a_split_with_no_objects_is_refused(scenes):
    with pytest.raises(InputError, match="no objects"):
        train("yolov5n-rafpn.yaml", scenes, classes=[7])


@pytest.mark.parametrize(("is_native", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_muon_multiplies_in_bfloat16_only_where_the_processor_has_it(scenes, monkeypatch, is_native, dtype):
    monkeypatch.setattr("rafpn.runtime.choose.has_native_bfloat16", lambda: is_native)
    trainer = train("yolov5n-rafpn.yaml", scenes, optimizer="Muon", amp=False, val=False).trainer
    assert trainer.optimizer.dtype == dtype


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_muon_equals_torchs_on_matrices_and_adamw_on_the_rest(layout, dtype):
    if not hasattr(torch.optim, "Muon"):
        pytest.skip("this torch has no Muon")
    conv = torch.nn.Conv2d(8, 32, 3).to(memory_format=layout)
    model = torch.nn.Sequential(conv, *(torch.nn.Linear(16, 48) for _ in range(2)))
    twins = [parameter.detach().flatten(min(1, parameter.ndim - 1)).clone() for parameter in model.parameters()]
    start = [twin.clone() for twin in twins]
    optimizers = [
        Muon(model, 0.01, 0.9, 0.05, dtype),
        torch.optim.Muon(twins[0::2], 0.01, 0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(twins[1::2], 0.01, (0.9, 0.99), weight_decay=0),
    ]
    for _ in range(3):
        for parameter, twin in zip(model.parameters(), twins):
            parameter.grad = torch.randn_like(parameter)
            twin.grad = parameter.grad.reshape(twin.shape).clone()
        for optimizer in optimizers:
            optimizer.step()
    for parameter, twin, first in zip(model.parameters(), twins, start):
        assert (parameter.reshape(twin.shape) - twin).norm() < 0.03 * (twin - first).norm()


def test_a_runs_saved_arguments_repeat_it(scenes):
    first = weights(train("yolo26n-rafpn.yaml", scenes, imgsz=None, zoom=0.5, crop=64).trainer.last)
    again = YOLO("yolo26n-rafpn.yaml")
    again.train(cfg="train/args.yaml")
    torch.testing.assert_close(weights(again.trainer.last), first, atol=0, rtol=0)
