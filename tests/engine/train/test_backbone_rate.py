from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file
from ultralytics import YOLO

from support import QUICK

RATE = 0.001
STEADY = QUICK | {"imgsz": 64, "lr0": RATE, "lrf": 1, "warmup_epochs": 0, "val": False}


class Interrupted(Exception):
    pass


def interrupt(_):
    raise Interrupted


def rates(trainer):
    """Those of the backbone's parameters, and those of the rest."""
    rate_of = {parameter: group["lr"] for group in trainer.optimizer.param_groups for parameter in group["params"]}
    rows, count = trainer.network.model, len(trainer.network.yaml["backbone"])
    return [sorted({rate_of[parameter] for parameter in part.parameters()}) for part in (rows[:count], rows[count:])]


@pytest.mark.parametrize(("pretrained", "share"), [("model.safetensors", 0.3), (False, 1)])
def test_the_recipe_slows_a_backbone_from_imagenet_only_and_a_resumed_run_does_the_same(scenes, pretrained, share):
    save_file(timm.create_model("mobilenetv4_conv_small").state_dict(), "model.safetensors")
    model = YOLO("rafpn-n.yaml")
    model.add_callback("on_model_save", interrupt)
    with pytest.raises(Interrupted):
        model.train(data=scenes, **STEADY | {"epochs": 2}, pretrained=pretrained, project=Path.cwd())
    resumed = YOLO(model.trainer.last)
    resumed.train(resume=True)
    assert rates(model.trainer) == rates(resumed.trainer) == [[RATE * share], [RATE]]


@pytest.mark.parametrize("optimizer", ["SGD", "Muon"])
def test_at_zero_a_stock_models_backbone_keeps_its_weights_while_the_neck_learns(scenes, optimizer):
    YOLO("yolo26n.yaml").save("start.pt")
    model = YOLO("start.pt")
    before = {name: parameter.clone() for name, parameter in model.model.named_parameters()}
    model.train(data=scenes, **STEADY, backbone_lr=0, optimizer=optimizer, project=Path.cwd())
    after = dict(model.trainer.network.named_parameters())
    assert torch.equal(after["model.1.conv.weight"], before["model.1.conv.weight"])
    assert not torch.equal(after["model.16.cv1.conv.weight"], before["model.16.cv1.conv.weight"])
