"""Its kernels beside its own code for the CPU, or beside PyTorch."""

import importlib
import importlib.util
import sys

import pytest
import torch

# The package's __init__ imports OpenCV and mmengine, which the ops do not need.
sys.modules["mmcv"] = importlib.util.module_from_spec(importlib.util.find_spec("mmcv"))
ops = importlib.import_module("mmcv._ext")


def boxes(count):
    corner = 20 * torch.rand(count, 2)
    return torch.cat([corner, corner + 1 + 10 * torch.rand(count, 2)], 1)


def nms(device):
    return ops.nms(boxes(500).to(device), torch.rand(500).to(device), 0.5, 0)


def overlaps(device):
    result = torch.zeros(30, 40, device=device)
    ops.bbox_overlaps(boxes(30).to(device), boxes(40).to(device), result, 0, False, 0)
    return result


def rotated_overlaps(device):
    first, second = (1 + 5 * torch.rand(2, 30, 5)).to(device)
    result = torch.zeros(900, device=device)
    ops.box_iou_rotated(first, second, result, 0, False)
    return result


def roi_align(device):
    image = torch.randn(1, 4, 32, 32, dtype=torch.float64).to(device)
    regions = torch.cat([torch.zeros(9, 1), boxes(9)], 1).to(image)
    pooled, none, gradient = image.new_zeros(9, 4, 7, 7), image.new_zeros(0), image * 0
    ops.roi_align_forward(image, regions, pooled, none, none, 7, 7, 1.0, 2, 1, True)
    ops.roi_align_backward(pooled, regions, none, none, gradient, 7, 7, 1.0, 2, 1, True)
    return torch.cat([pooled.flatten(), gradient.flatten()])


def deformed_convolution(device):
    shapes = [(1, 4, 9, 9), (6, 4, 3, 3), (6,), (1, 18, 9, 9), (1, 9, 9, 9)]
    image, weight, bias, offset, mask = (torch.randn(s).double().to(device) for s in shapes)
    result = image.new_zeros(1, 6, 9, 9)
    tensors = (image, weight, bias, image.new_empty(0), offset, mask, result, image.new_empty(0))
    ops.modulated_deform_conv_forward(*tensors, 3, 3, 1, 1, 1, 1, 1, 1, 1, 1, True)
    return result


@pytest.mark.parametrize("op", [nms, overlaps, rotated_overlaps, roi_align, deformed_convolution])
def test_the_gpu_agrees_with_the_cpu(op):
    results = []
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        results.append(op(device).cpu())
    assert results[0].abs().sum() > 0
    torch.testing.assert_close(*results)


def test_focal_loss():
    torch.manual_seed(0)
    logits, labels = torch.randn(50, 5).cuda(), torch.randint(5, (50,)).cuda()
    loss = torch.zeros_like(logits)
    ops.sigmoid_focal_loss_forward(logits, labels, logits.new_empty(0), loss, 2.0, 0.25)
    is_label = torch.nn.functional.one_hot(labels, 5).bool()
    chance = torch.where(is_label, logits, -logits).sigmoid()
    wanted = -torch.where(is_label, 0.25, 0.75) * (1 - chance) ** 2 * chance.log()
    torch.testing.assert_close(loss, wanted)
