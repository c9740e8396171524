"""For each project, a step at a size that people use, and its two main kernels."""

import importlib
import importlib.util
import json
import sys
from collections.abc import Callable
from typing import Any

import torch

Workload = tuple[Callable[[], Any], tuple[str, str]]


def randn(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=dtype)


def causal_conv1d() -> Workload:
    convolve = importlib.import_module("causal_conv1d").causal_conv1d_fn
    x, weight = randn(8, 4096, 2048, dtype=torch.bfloat16).requires_grad_(), randn(4096, 4)
    kernels = "causal_conv1d_fwd_kernel", "causal_conv1d_bwd_kernel"
    return lambda: convolve(x, weight, activation="silu").backward(x), kernels


def mamba_ssm() -> Workload:
    # The package's __init__ imports models that need other compilers.
    if spec := importlib.util.find_spec("mamba_ssm"):
        sys.modules["mamba_ssm"] = importlib.util.module_from_spec(spec)
    scan = importlib.import_module("mamba_ssm.ops.selective_scan_interface").selective_scan_fn
    u, delta, z = (randn(8, 2048, 2048, dtype=torch.bfloat16).requires_grad_() for _ in range(3))
    a, (b, c) = -randn(2048, 16).abs(), randn(2, 8, 16, 2048, dtype=torch.bfloat16)
    kernels = "selective_scan_fwd_kernel", "selective_scan_bwd_kernel"
    return lambda: scan(u, delta, a, b, c, z=z, delta_softplus=True).backward(u), kernels


def gsplat() -> Workload:
    render = importlib.import_module("gsplat").rasterization
    count = 500_000
    means = (randn(count, 3) + torch.tensor([0, 0, 5], device="cuda")).requires_grad_()
    shapes = means, randn(count, 4), 0.02 * randn(count, 3).abs()
    looks = randn(count).sigmoid(), randn(count, 3).sigmoid()
    lens = torch.tensor([[[1500.0, 0, 960], [0, 1500, 540], [0, 0, 1]]], device="cuda")
    camera = torch.eye(4, device="cuda")[None], lens, 1920, 1080
    kernels = "rasterize_to_pixels_3dgs_fwd_kernel", "rasterize_to_pixels_3dgs_bwd_kernel"
    return lambda: render(*shapes, *looks, *camera)[0].sum().backward(), kernels


def torchsort() -> Workload:
    rank = importlib.import_module("torchsort").soft_rank
    values = randn(1024, 1000).requires_grad_()
    kernels = "isotonic_l2_kernel", "isotonic_l2_backward_kernel"
    return lambda: rank(values).backward(values), kernels


def torch_scatter() -> Workload:
    library = importlib.import_module("torch_scatter")
    edges, nodes = 2_000_000, 100_000
    messages, targets = randn(edges, 64), torch.randint(nodes, (edges,), device="cuda")
    starts = torch.searchsorted(targets.sort().values, torch.arange(nodes + 1, device="cuda"))

    def step() -> None:
        library.scatter_max(messages, targets, dim=0, dim_size=nodes)
        library.segment_csr(messages, starts)

    return step, ("scatter_kernel", "segment_csr_broadcast_kernel")


def torch_cluster() -> Workload:
    library = importlib.import_module("torch_cluster")
    points, clouds = randn(32 * 4096, 3), torch.arange(32, device="cuda").repeat_interleave(4096)

    def step() -> None:
        library.knn(points, points, 16, clouds, clouds)
        library.fps(points, clouds, ratio=0.25, random_start=False)

    return step, ("knn_kernel", "fps_kernel")


def print_times(projects: list[str], steps: int = 30) -> None:
    """As JSON, the microseconds that each kernel takes in one step."""
    times = {}
    for project in projects:
        torch.manual_seed(0)
        step, kernels = globals()[project]()
        for _ in range(steps):
            step()
        with torch.profiler.profile() as profile:
            for _ in range(steps):
                step()
            torch.cuda.synchronize()
        for kernel in kernels:
            total = sum(e.device_time_total for e in profile.key_averages() if kernel in e.key)
            if total == 0:
                sys.exit(f"{project} launched no {kernel}")
            times[f"{project}, `{kernel}`"] = total / steps
    print(json.dumps(times))
