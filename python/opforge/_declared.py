"""Puts a function that an op declares into torch.library, and into autograd.

An eager call goes straight to the native function, because PyTorch's dispatcher takes longer than
a small kernel does. Only a traced call goes through the registered op.
"""

from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import torch
from torch import Tensor

from opforge import _native
from opforge._torch_versions import needs_autograd, needs_dispatcher, quick_apply

_P = ParamSpec("_P")
_R = TypeVar("_R")

_library = torch.library.Library("opforge", "FRAGMENT")  # type: ignore[no-untyped-call]


class Traceable(Generic[_P, _R]):
    """A native function that torch.compile can trace. Its schema and fake function are derived."""

    def __init__(self, native: Callable[_P, _R]) -> None:
        name = native.__name__
        _library.define(_native.schema_of(name))  # type: ignore[no-untyped-call]
        _library.impl(name, native, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
        torch.library.register_fake(
            f"opforge::{name}", lambda *given: _native.dry_call(name, *given), lib=_library
        )
        self.native: Callable[..., _R] = native
        self.op: Any = getattr(torch.ops.opforge, name).default

    def __call__(self, *arguments: _P.args, **keywords: _P.kwargs) -> _R:
        if not needs_dispatcher():
            return self.native(*arguments, **keywords)
        # As in an eager call, autograd does not follow it.
        result: _R = self.op(
            *[each.detach() if isinstance(each, Tensor) else each for each in arguments]
        )
        return result

    def way(self, is_eager: bool) -> Callable[..., Any]:
        return self.native if is_eager else self.op


def draw_seed(like: Tensor) -> Tensor:
    """Return a seed on the device, so that a CUDA graph draws anew at each replay."""
    return torch.randint(2**62, (1,), device=like.device)


def _first(results: Any) -> Tensor:
    first: Tensor = results[0] if isinstance(results, tuple) else results
    return first


class Differentiable(Generic[_P]):
    """The same, with a gradient. A call returns the first result; any others are for `remember`.

    `remember(ctx, inputs, output)` is autograd's `setup_context`. `gradients(ctx, gradient,
    is_eager)` returns an item for each argument. It must call functions by their `way(is_eager)`,
    since `is_compiling` may be false while a backward pass is traced. Unless `twice` is set, the
    gradients have no gradient of their own.
    """

    def __init__(
        self,
        native: Callable[_P, Any],
        remember: Callable[[Any, tuple[Any, ...], Any], None],
        gradients: Callable[[Any, Tensor, bool], tuple[Tensor | None, ...]],
        *,
        twice: bool = False,
    ) -> None:
        self.plain = plain = Traceable(native)
        torch.library.register_autograd(
            f"opforge::{native.__name__}",
            lambda ctx, gradient, *_: gradients(ctx, gradient, False),
            setup_context=remember,
            lib=_library,
        )

        def forward(ctx: Any, *inputs: Any) -> Tensor:
            output = plain.native(*inputs)
            remember(ctx, inputs, output)
            return _first(output)

        def in_eager(ctx: Any, gradient: Tensor) -> Any:
            return gradients(ctx, gradient, True)

        guarded = in_eager if twice else torch.autograd.function.once_differentiable(in_eager)

        def backward(ctx: Any, gradient: Tensor) -> Any:
            return (guarded if torch.is_grad_enabled() else in_eager)(ctx, gradient)

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        name = native.__name__.title().replace("_", "")
        self._apply = quick_apply(type(name, (torch.autograd.Function,), methods))

    def __call__(self, *arguments: _P.args, **_keywords: _P.kwargs) -> Tensor:
        if needs_dispatcher():
            return self._traced(*arguments)
        if not needs_autograd():
            return _first(self.plain.native(*arguments))
        result: Tensor = self._apply(*arguments)
        return result

    def way(self, is_eager: bool) -> Callable[..., Tensor]:
        return self._apply if is_eager else self._traced

    def _traced(self, *arguments: Any) -> Tensor:
        return _first(self.plain.op(*arguments))
