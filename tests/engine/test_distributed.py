"""Two processes on gloo, as far as a machine with no GPU can go."""

import json

from ultralytics import YOLO

from support import ROOT, run, write

WORKER = """
import json, sys
sys.path.append({tests!r})
import torch, torch.distributed as dist
from support import build, make_batch

dist.init_process_group("gloo")
rank, report = dist.get_rank(), {{}}
for name in {models!r}:
    torch.manual_seed(rank)
    model = torch.nn.parallel.DistributedDataParallel(build(name))
    for _ in range(2):  # an unused parameter would show in the second step
        model.zero_grad()
        model(make_batch([0, 0] if rank else [4, 2]))[0].sum().backward()
    mine = torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad])
    both = [torch.empty_like(mine), torch.empty_like(mine)]
    dist.all_gather(both, mine)
    report[name] = bool(torch.equal(*both) and mine.isfinite().all() and mine.any())

from ultralytics import YOLO
from rafpn.engine import Validator, host
from rafpn.engine.datasets import Data
from rafpn.engine.validation_set import Frames, ViewLoader

validator = Validator(args=dict(data={data!r}, zoom=1, iou=0.6, plots=False))
validator.use(Data(validator.args, ["val"], validator.save_dir))
validator.device = torch.device("cpu")
frames = Frames(validator.split.records, host.tiling_of(validator.args, validator.scale, 32))
validator.dataloader = ViewLoader(frames, 2, 0, validator.device, rank, 2)
model = YOLO({weights!r}).model.fuse()
validator.init_metrics(model)
with torch.no_grad():
    for batch in validator.dataloader:
        validator.update_metrics(validator.postprocess(model(batch["img"])), batch)
report["own images"] = validator.seen
validator.gather_stats()
if rank == 0:
    json.dump(report | {{"AP": validator.get_stats()["fitness"]}}, open("report.json", "w"))
"""


def test_gradients_and_scores_agree_across_ranks(trained, tmp_path):
    weights, data = map(str, trained)
    models = ["yolov5n-rafpn.yaml", "yolo26n-rafpn.yaml"]
    write("worker.py", WORKER.format(tests=str(ROOT / "tests"), models=models, data=data, weights=weights))
    run(
        "torchrun",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
        "worker.py",
    )
    report = json.loads((tmp_path / "report.json").read_text())
    assert all(report[name] for name in models)
    assert report["own images"] == 2
    assert abs(report["AP"] - YOLO(weights).val(plots=False, device="cpu").fitness) < 1e-4
