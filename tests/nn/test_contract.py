"""What every bundled model must do. A new file in `models/` is tested with no change here."""

from copy import deepcopy
from pathlib import Path

import pytest
import torch
from quick_bfloat16 import quick_bfloat16
from ultralytics import YOLO

from rafpn.files import bundled
from support import build, make_batch, run, settled, smallest

MODELS = [smallest(name) for name in bundled("models")]
# The cascade's ablations are large, and only rearrange the blocks of the others.
SLOW = [name for name, file in bundled("models").items() if file.match("ablations/cascade-*")]
MAIN_MODELS = [name for name in MODELS if name not in SLOW]
LOAD = """
import sys, torch
from ultralytics import YOLO
for stem in sys.argv[1:]:
    image, expected = torch.load(f"{stem}.expected")
    torch.testing.assert_close(YOLO(f"{stem}.pt").model(image)[0], expected, atol=1e-3, rtol=1e-3)
    print("agrees")
"""


def sorted_scores(prediction):
    return prediction[:, 4:].flatten(1).sort(descending=True).values[:, :20]


@pytest.fixture
def bfloat16():
    with quick_bfloat16():
        yield


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.usefixtures("bfloat16")
def test_training(name):
    model = build(name).train()
    trainable = [parameter for key, parameter in model.named_parameters() if parameter.requires_grad]
    cases = [([5, 0], False), ([0, 0], False), ([2, 3], True)]
    for counts, autocast in cases[-1:] if name in SLOW else cases:
        with torch.autocast("cpu", enabled=autocast):
            loss, terms = model(make_batch(counts))
        assert loss.dtype == torch.float32
        assert loss.sum().item() == pytest.approx(2 * model.criterion.gain * sum(terms.values()).item(), rel=1e-5)
        assert loss.sum() > 0
        gradients = torch.autograd.grad(loss.sum(), trainable)  # raises if one is unused, which would hang DDP
        assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("name", MAIN_MODELS)
@pytest.mark.usefixtures("bfloat16")
@torch.no_grad()
def test_inference(name):
    model, images = settled(name), torch.rand(2, 3, 64, 160)
    prediction = model(images)[0]
    assert prediction.shape[:2] == (2, 4 + 3)
    assert prediction.isfinite().all()
    assert 0 <= prediction[:, 4:].min() <= prediction[:, 4:].max() <= 1
    expected = sorted_scores(prediction)
    torch.testing.assert_close(sorted_scores(model(images[1:])[0]), expected[1:], atol=1e-3, rtol=1e-2)

    with torch.autocast("cpu"):
        mixed = model(images)[0]
    for low in (mixed, deepcopy(model).bfloat16()(images.bfloat16())[0]):
        assert (low.dtype, low.shape) == (torch.float32, prediction.shape)
        assert low.isfinite().all()

    assert model.info(imgsz=128)[3] > 0
    fused = model.fuse(verbose=False).to(memory_format=torch.channels_last)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in fused.modules())
    torch.testing.assert_close(sorted_scores(fused(images)[0]), expected, atol=1e-3, rtol=1e-2)


@torch.no_grad()
def test_every_model_loads_safely_in_a_new_process():
    for i, name in enumerate(MAIN_MODELS):
        model, image = YOLO(name), torch.rand(1, 3, 64, 96)
        model.model(make_batch([1, 1], classes=1))  # so that a loss is attached
        model.save(f"{i}.pt")
        torch.save((image, model.model.half().float().eval()(image)[0]), f"{i}.expected")
    done = run("python", "-c", LOAD, *range(len(MAIN_MODELS)), env={"ULTRALYTICS_SAFE_LOAD": "1"})
    assert done.stdout.count("agrees") == len(MAIN_MODELS)
    for i in range(len(MAIN_MODELS)):
        Path(f"{i}.pt").unlink()


@pytest.mark.parametrize("name", ["yolov5n-rafpn.yaml", "yolo26n-rafpn.yaml"])
def test_a_training_step_never_reads_a_value_from_the_device(name):
    """Tensors on the meta device have no values, so reading one raises. A CUDA graph could not capture it either."""
    model, batch = build(name), make_batch([3, 2])
    model.criterion = model.init_criterion()
    batch |= {"region_bboxes": batch["bboxes"][:1], "region_idx": batch["batch_idx"][:1]}
    sizes = model.criterion.sizes(batch, (96, 64))
    model.to("meta", memory_format=torch.channels_last)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())  # it refuses the meta device
        loss, _ = model({key: value.to("meta") for key, value in batch.items()} | sizes)
    loss.sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.parametrize("name", ["yolov5n-rafpn.yaml", "yolo26n-rafpn.yaml"])
def test_features_stay_channels_last(name):
    model = build(name).to(memory_format=torch.channels_last)
    output = model(torch.rand(2, 3, 64, 96).contiguous(memory_format=torch.channels_last))
    assert all(x.is_contiguous(memory_format=torch.channels_last) for x in output["feats"])


def test_the_papers_model_has_the_papers_size():
    model = YOLO("models/yolov5l-rafpn.yaml")
    _, parameters, _, gflops = model.info(imgsz=1024)
    assert (parameters, gflops) == (39_489_572, pytest.approx(258, rel=0.01))
    _, parameters, _, gflops = model.fuse().info(imgsz=1024)
    assert (parameters, round(gflops, 1)) == (39_459_484, 258.2)
