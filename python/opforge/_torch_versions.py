"""All that depends on PyTorch's version, or on its private names. The native module reads it too.

One fault of an old release shapes code elsewhere: in 2.4, torch.compile takes any `strict` given to
zip as true.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.compiler import is_compiling


def _private(path: str, default: Any = None) -> Any:
    found: Any = torch._C
    for name in path.split("."):
        found = getattr(found, name, None)
    return default if found is None else found


# A PyTorch without CUDA lacks these. The public torch.cuda.current_stream is 50 times slower.
raw_stream = _private("_cuda_getCurrentRawStream")
current_device = _private("_cuda_getDevice")
# What torch.compile allocates with, on the current device. It skips the dispatcher.
empty_strided = _private("_dynamo.guards._empty_strided_cuda")

# Whether this backward pass has `retain_graph`. PyTorch 2.4 does not tell, so there it may have.
keeps_graph: Callable[[], bool] = _private(
    "_autograd._get_current_graph_task_keep_graph", lambda: True
)

# torch.compile imports this, which takes seconds.
COMPILER = "torch._dynamo"

_is_transforming = _private("_are_functorch_transforms_active", lambda: True)
_dispatch_modes = _private("_len_torch_dispatch_stack", lambda: 1)
# PyTorch is removing this tracer, and 2.16 has no torch.jit.trace.
_is_jit_tracing = _private("_is_tracing", lambda: False)


def needs_dispatcher() -> bool:
    """Whether torch.compile watches the ops now, or a mode such as make_fx's or FakeTensorMode."""
    return is_compiling() or _dispatch_modes() > 0


def needs_autograd(may_require_grad: bool = True) -> bool:
    """Whether autograd may follow a call now. torch.jit.trace sees a call only through it, too."""
    return (
        (may_require_grad and torch.is_grad_enabled())
        or forward_ad._current_level >= 0
        or _is_transforming()
        or _is_jit_tracing()
    )


def quick_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """Return `function.apply` without its pass over the arguments, which is for torch.func."""
    checked: Any = function.apply
    direct = super(torch.autograd.Function, function).apply  # type: ignore[misc]
    return lambda *arguments: (checked if _is_transforming() else direct)(*arguments)


def are_equal(first: Any, second: Any) -> bool:
    """Symbolic sizes may depend on data. They are then checked when the graph runs."""
    if isinstance(equal := first == second, bool):
        return equal
    torch._check(equal)  # type: ignore[no-untyped-call]
    return True


def unregister(library: Any) -> None:
    """Remove its ops now, so that a notebook can define them again."""
    library._destroy()


def hooks_of(module: torch.nn.Module) -> list[Callable[..., Any]]:
    """Those that run when it is called, and in that call's backward pass."""
    everyones = torch.nn.modules.module
    return [
        *module._forward_pre_hooks.values(),
        *module._forward_hooks.values(),
        *module._backward_pre_hooks.values(),
        *module._backward_hooks.values(),
        *everyones._global_forward_pre_hooks.values(),
        *everyones._global_forward_hooks.values(),
    ]


def local_tensor(dtensor: Any) -> Any:
    """The very tensor that it wraps. The public `to_local` takes ten times as long."""
    return dtensor._local_tensor


def is_fsdp1_shard(param: torch.Tensor) -> bool:
    return hasattr(param, "_fsdp_flattened") or hasattr(param, "_is_flat_param")


# Of an op whose host code must run at every call. Older releases have no such tag.
NOT_IN_CUDA_GRAPHS = tuple(filter(None, [getattr(torch.Tag, "cudagraph_unsafe", None)]))
# An optimizer's step needs that tag. PyTorch 2.4 cannot trace an op that writes to a list, either.
CAN_TRACE_STEPS = bool(NOT_IN_CUDA_GRAPHS)
