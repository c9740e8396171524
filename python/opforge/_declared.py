"""Puts a function that an op declares into torch.library, and into autograd.

An eager call goes straight to the native function, because PyTorch's dispatcher takes longer than
a small kernel does. Only a traced call goes through the registered op.
"""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor

from opforge import _native
from opforge._torch_versions import needs_autograd, needs_dispatcher, quick_apply

_P = ParamSpec("_P")
_R = TypeVar("_R")

_library = torch.library.Library("opforge", "FRAGMENT")  # type: ignore[no-untyped-call]


class Definition(NamedTuple):
    """What torch.library must know of a function."""

    library: Any
    name: str
    schema: str
    fake: Callable[..., Any]


def _definition_of(native: Callable[..., Any]) -> Definition:
    name = native.__name__
    return Definition(
        _library, name, _native.schema_of(name), lambda *given: _native.dry_call(name, *given)
    )


class Traceable(Generic[_P, _R]):
    """A function that torch.compile can trace. The definition of a native one is derived."""

    def __init__(self, native: Callable[_P, _R], definition: Definition | None = None) -> None:
        library, name, schema, fake = definition or _definition_of(native)
        library.define(schema)
        library.impl(name, native, "CompositeExplicitAutograd")
        torch.library.register_fake(f"{library.ns}::{name}", fake, lib=library)
        self.native: Callable[..., _R] = native
        self.op: Any = getattr(getattr(torch.ops, library.ns), name).default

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


def _leading(results: Any, count: int) -> Any:
    if not isinstance(results, tuple):
        return results
    return results[0] if count == 1 else results[:count]


class Differentiable(Generic[_P, _R]):
    """The same, with a gradient. A call returns the first result; any others are for `remember`.

    `remember(ctx, inputs, output)` is autograd's `setup_context`. `gradients(ctx, gradient,
    is_eager)` returns an item for each argument. It must call functions by their `way(is_eager)`,
    since `is_compiling` may be false while a backward pass is traced. Unless `twice` is set, the
    gradients have no gradient of their own. With a `count` above 1, a call returns a tuple of that
    many results, and `gradient` is such a tuple too.
    """

    def __init__(
        self,
        native: Callable[_P, Any],
        remember: Callable[[Any, tuple[Any, ...], Any], None],
        gradients: Callable[[Any, _R, bool], tuple[Tensor | None, ...]],
        *,
        twice: bool = False,
        count: int = 1,
        definition: Definition | None = None,
    ) -> None:
        self._count = count
        definition = definition or _definition_of(native)
        self.plain = plain = Traceable(native, definition)
        torch.library.register_autograd(
            f"{definition.library.ns}::{definition.name}",
            lambda ctx, *given: gradients(ctx, _leading(given, count), False),
            setup_context=remember,
            lib=definition.library,
        )

        def forward(ctx: Any, *inputs: Any) -> Any:
            output = plain.native(*inputs)
            remember(ctx, inputs, output)
            return _leading(output, count)

        def in_eager(ctx: Any, *given: Tensor) -> Any:
            return gradients(ctx, _leading(given, count), True)

        guarded = in_eager if twice else torch.autograd.function.once_differentiable(in_eager)

        def backward(ctx: Any, *given: Tensor) -> Any:
            return (guarded if torch.is_grad_enabled() else in_eager)(ctx, *given)

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        name = definition.name.title().replace("_", "")
        self._apply = quick_apply(type(name, (torch.autograd.Function,), methods))

    def __call__(self, *arguments: _P.args, **_keywords: _P.kwargs) -> _R:
        if needs_dispatcher():
            return self._traced(*arguments)
        result: _R = (
            self._apply(*arguments)
            if needs_autograd()
            else _leading(self.plain.native(*arguments), self._count)
        )
        return result

    def way(self, is_eager: bool) -> Callable[..., _R]:
        return self._apply if is_eager else self._traced

    def _traced(self, *arguments: Any) -> _R:
        result: _R = _leading(self.plain.op(*arguments), self._count)
        return result
