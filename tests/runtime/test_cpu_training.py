import pickle

import pytest
import torch
from torch.nn.functional import cosine_similarity

from rafpn.ops.cpu_backward.rounded_maps import keeping_rounded_maps
from rafpn.runtime.cpu import HeapWatch
from rafpn.runtime.cpu_training import tuned_for_cpu_training
from support import build, make_batch


def loss_and_gradient(model, batch):
    torch.manual_seed(0)
    loss = model(batch)[0].sum()
    gradients = torch.autograd.grad(loss, [parameter for parameter in model.parameters() if parameter.requires_grad])
    return loss, torch.cat([gradient.flatten() for gradient in gradients])


def test_in_float32_only_the_speed_changes_and_the_model_is_left_as_it_was():
    model, batch = build("rafpn-n.yaml").train(), make_batch([4, 3], (128, 128))
    loss, gradient = loss_and_gradient(model, batch)
    with tuned_for_cpu_training(model, bfloat16=False):
        tuned_loss, tuned_gradient = loss_and_gradient(model, batch)
    assert tuned_loss.item() == pytest.approx(loss.item(), rel=1e-4)
    assert cosine_similarity(tuned_gradient, gradient, 0) > 0.999
    with tuned_for_cpu_training(model, bfloat16=True):
        pass
    assert b"cpu_training" not in pickle.dumps(model)


def test_rounded_maps_leave_the_loss_exact_and_the_gradient_close(monkeypatch):
    monkeypatch.setattr("rafpn.ops.cpu_backward.rounded_maps.LEAST_BYTES", 2**12)
    model, batch = build("yolov5n-rafpn.yaml").train(), make_batch([4, 3], (128, 128))
    with tuned_for_cpu_training(model, bfloat16=False):
        loss, gradient = loss_and_gradient(model, batch)
    with tuned_for_cpu_training(model, bfloat16=False, rounds_maps=True):
        rounded_loss, rounded_gradient = loss_and_gradient(model, batch)
    assert rounded_loss == loss
    assert 0 < (rounded_gradient - gradient).norm() < 0.03 * gradient.norm()
    assert b"rounded_maps" not in pickle.dumps(model)


def test_a_map_that_changed_in_place_is_rounded_again(monkeypatch):
    monkeypatch.setattr("rafpn.ops.cpu_backward.rounded_maps.LEAST_BYTES", 0)
    x, weights = torch.ones(1), [torch.nn.Parameter(torch.ones(1)) for _ in range(3)]
    total = keeping_rounded_maps(lambda: x * weights[0] + x * weights[1] + x.add_(1) * weights[2])
    assert torch.cat(torch.autograd.grad(total, weights)).tolist() == [1, 1, 2]


def test_the_heap_is_trimmed_only_while_a_large_run_grows(monkeypatch):
    gigabytes, trimmed_at = [1.0], []
    monkeypatch.setattr("rafpn.runtime.cpu._resident_bytes", lambda: gigabytes[-1] * 10**9)
    monkeypatch.setattr("rafpn.runtime.cpu.release_freed_memory", lambda: trimmed_at.append(gigabytes[-1]))
    heap = HeapWatch()
    for size in (2, 4.9, 5.5, 6.2, 6.6, 3, 7.5):
        gigabytes.append(size)
        heap.check()
    assert trimmed_at == [5.5, 6.6]


@pytest.mark.parametrize("name", ["rafpn-n.yaml", "yolov5n-rafpn.yaml", "cascade-rafpn-nano.yaml"])
def test_in_bfloat16_the_loss_and_the_gradients_stay_float32(name):
    model, batch = build(name).train(), make_batch([4, 3], (128, 128))
    loss, _ = loss_and_gradient(model, batch)
    with tuned_for_cpu_training(model, bfloat16=True):
        tuned_loss, gradient = loss_and_gradient(model, batch)
    assert tuned_loss.item() == pytest.approx(loss.item(), rel=0.15)
    assert tuned_loss.item() != loss.item()
    assert tuned_loss.dtype == gradient.dtype == torch.float32
    assert gradient.isfinite().all()
