import pickle
from copy import deepcopy

import pytest
import timm
import torch
from safetensors.torch import save_file
from ultralytics import YOLO

from rafpn.engine.model.weights import frozen_parts, load_backbones
from rafpn.errors import InputError
from rafpn.nn import TimmBackbone
from support import build, write


def with_random_statistics(model):
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.running_mean.normal_(0, 0.1)
            norm.running_var.uniform_(0.5, 1.5)
            torch.nn.init.uniform_(norm.weight, 0.5, 1.5)
    return model.eval()


@pytest.mark.parametrize("name", ["mobilenetv4_conv_small", "resnet10t", "convnext_atto", "test_efficientnet"])
@torch.no_grad()
def test_it_gives_timms_own_features_also_when_folded_and_pickled(name):
    classifier = with_random_statistics(timm.create_model(name))
    backbone = TimmBackbone(3, name).eval()
    backbone.load_imagenet(classifier.state_dict())

    # The stem has absorbed the normalisation, so its padding is black. The reference gets the same.
    image = torch.rand(1, 3, 64, 64)
    mean, std = (torch.tensor(classifier.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    stem = next(module for module in classifier.modules() if isinstance(module, torch.nn.Conv2d))
    black = (-mean / std).expand(3, *(64 + 2 * side for side in stem.padding)).clone()

    def pad_with_black(_, inputs):
        black[:, margin : margin + 64, margin : margin + 64] = inputs[0][0]
        return black[None]

    margin, stem.padding = stem.padding[0], (0, 0)
    stem.register_forward_pre_hook(pad_with_black)
    expected = classifier.forward_intermediates((image - mean) / std, intermediates_only=True)[-4:]

    folded = deepcopy(backbone)
    folded.fold_norms()
    assert sum(isinstance(module, torch.nn.BatchNorm2d) for module in folded.modules()) <= 1  # after a nested stem
    for variant in (backbone, folded, pickle.loads(pickle.dumps(backbone)), pickle.loads(pickle.dumps(folded))):
        torch.testing.assert_close(variant(image), expected, atol=2e-3, rtol=2e-3)


@torch.no_grad()
def test_norms_stay_where_folding_would_change_the_result():
    backbone = with_random_statistics(TimmBackbone(3, "densenet121"))
    image = torch.rand(1, 3, 64, 64)
    expected = backbone(image)
    backbone.fold_norms()
    torch.testing.assert_close(backbone(image), expected, atol=1e-3, rtol=1e-3)


def test_a_checkpoint_names_no_class_of_timm_and_loading_it_draws_no_random_number():
    stored = pickle.dumps(build("rafpn-n.yaml"))
    assert b"timm." not in stored
    state = torch.get_rng_state()
    pickle.loads(stored)
    assert torch.equal(torch.get_rng_state(), state)


def test_ultralytics_leaves_the_pretrained_eps_alone():
    norms = [module for module in build("rafpn-n.yaml").model[0].modules() if isinstance(module, torch.nn.BatchNorm2d)]
    assert {norm.eps for norm in norms} == {1e-5}


def test_weights_from_a_local_file_load_and_freeze_the_stem():
    classifier = timm.create_model("mobilenetv4_conv_small")
    save_file(classifier.state_dict(), "model.safetensors")
    model = build("rafpn-n.yaml")
    load_backbones(model, "model.safetensors")
    assert torch.equal(model.model[0].body.blocks[2][0].pw_exp.conv.weight, classifier.blocks[2][0].pw_exp.conv.weight)
    assert frozen_parts(model) == ["0.body.conv_stem", "0.body.bn1"]

    save_file({"unrelated.weight": torch.zeros(1)}, "other.safetensors")
    with pytest.raises(InputError, match="layout of timm/mobilenetv4"):
        load_backbones(model, "other.safetensors")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mobilenetv9", "no model 'mobilenetv9'"),
        ("'hf-hub:someone/something'", "no model"),
        ("test_vit", "any size|strides"),
        ("resnet10t, {without: [layer9]}", "layer9"),
    ],
)
def test_what_cannot_be_a_backbone_is_refused_with_its_row(arguments, message):
    file = write("mine.yaml", f"base: rafpn-n.yaml\nbackbone: [[-1, 1, TimmBackbone, [{arguments}]]]")
    with pytest.raises(InputError, match=f"row 0.*({message})"):
        YOLO(file)


@pytest.mark.parametrize("name", ["rafpn-n.yaml", "cascade-r50-fpn.yaml"])
def test_fusing_a_frozen_model_leaves_it_frozen(name):
    """Or tracing it keeps every map for a backward pass, and OpenVINO's conversion fails."""
    model = build(name).eval().requires_grad_(False).fuse(verbose=False)
    assert not any(parameter.requires_grad for parameter in model.parameters())
