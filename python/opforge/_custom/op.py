"""Registers a custom op, and makes the function that calls it."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from opforge._custom import casts
from opforge._custom.declaration import Declaration
from opforge._custom.gradients import Gradients
from opforge._custom.launches import Launches, Step
from opforge._declared import Definition, Differentiable, Traceable
from opforge._formulas import Formula
from opforge._import_hook import when_imported
from opforge._module import Kernel
from opforge._templates import Outlined
from opforge._torch_versions import COMPILER, needs_autograd, needs_dispatcher, unregister
from opforge._tuning import TunedKernel, settings_of

_PLAIN = (Tensor, torch.nn.Parameter)
_libraries: dict[str, torch.library.Library] = {}
_ops: list[Any] = []


def _traced(number: int, /, *arguments: Any, **keywords: Any) -> Any:
    """An op that is defined again has a new number, so the graphs of the old one do not serve."""
    return _ops[number](*arguments, **keywords)


# PyTorch caches a traced backward pass on disk by the op's name, and would serve it after the user
# has edited it. A graph that calls a function like this one is traced anew in each process.
when_imported({COMPILER: lambda compiler: compiler.allow_in_graph(_traced)}, {})


def _outline_of(kernel: object) -> Outlined:
    if not isinstance(kernel, Kernel | TunedKernel):
        raise TypeError(f"it takes kernels of a module or of autotune, not {type(kernel).__name__}")
    if len(kernel._chooser.kernels) != 1:
        raise ValueError(
            f"the parameters of {kernel._chooser.name} are not known. Take a kernel with no "
            "overloads from a file or a string, as in module.scale or module.scale[torch.half]"
        )
    (outlined,), fixed = kernel._chooser.kernels, kernel._chooser.fixed_dtypes()
    parameters = [
        {**each, "scalar": fixed[each["deduces"]], "deduces": ""}
        if each["deduces"] in fixed
        else each
        for each in outlined["parameters"]
    ]
    return {**outlined, "parameters": parameters}


def _launches(
    name: str,
    signature: str,
    kernels: tuple[Kernel | TunedKernel, ...],
    sizes: Mapping[str, Callable[..., Any]],
    settings: Mapping[str, object],
) -> tuple[Declaration, Launches]:
    outlines = [_outline_of(kernel) for kernel in kernels]
    if not kernels or not isinstance(signature, str):
        raise TypeError("it takes a name, a signature in a string, and one or more kernels")
    is_plain = [isinstance(kernel, Kernel) for kernel in kernels]
    if any(is_plain) and not {"grid", "block"} <= settings.keys():
        raise TypeError("a kernel that is not tuned needs grid and block")
    if settings and not any(is_plain):
        raise TypeError(f"a tuned kernel has its own {', '.join(settings)}")
    functions = filter(callable, [*sizes.values(), *settings.values()])
    asked_for = [name for function in functions for name in inspect.signature(function).parameters]
    declaration = Declaration(signature, outlines, sizes, asked_for)
    known = list(declaration.sizes)
    formulas = {}
    for size, function in sizes.items():
        formulas[size] = Formula(function, f"the size '{size}'", known)
        known.append(size)
    known += [
        item.name for item in declaration.arguments + declaration.made if item.name not in known
    ]
    steps = [
        Step(kernel, outlined, settings if plain else {}, known)
        for kernel, outlined, plain in zip(kernels, outlines, is_plain, strict=True)
    ]
    return declaration, Launches(name, declaration, formulas, steps)


def _register(
    name: str,
    declaration: Declaration,
    launches: Launches,
    gradients: Gradients | None,
    policy: str,
) -> tuple[Any, Callable[..., Any]]:
    """Return the op, and the way round the dispatcher that autograd follows."""
    namespace, own_name = name.split("::")
    if name in _libraries:
        unregister(_libraries.pop(name))
    library = torch.library.Library(namespace, "FRAGMENT")  # type: ignore[no-untyped-call]
    definition = Definition(library, own_name, own_name + declaration.schema(), launches.fake)
    eager: Callable[..., Any] = launches.run
    if gradients is None:
        op = Traceable(eager, definition).op
    else:
        count = len(declaration.results)
        differentiable = Differentiable(
            eager,
            gradients.remember,
            gradients.gradients,
            twice=True,
            count=count,
            definition=definition,
        )
        op, eager = differentiable.plain.op, differentiable.way(is_eager=True)

    def under_autocast(*arguments: Any) -> Any:
        cast = casts.cast(declaration, policy, arguments)
        with torch.autocast("cuda", enabled=False):
            return op(*cast)

    library.impl(own_name, under_autocast, "AutocastCUDA")  # type: ignore[no-untyped-call]
    _libraries[name] = library
    return op, eager


def _caller(
    name: str,
    declaration: Declaration,
    op: Any,
    followed: Callable[..., Any],
    plain: Callable[..., Any],
    policy: str,
) -> Callable[..., Any]:
    _ops.append(op)
    number = len(_ops) - 1
    signature = declaration.signature
    count = len(declaration.arguments)
    tensors = [(at, item) for at, item in enumerate(declaration.arguments) if item.kind == "Tensor"]

    def call(*arguments: Any, **keywords: Any) -> Any:
        if needs_dispatcher():
            return _traced(number, *arguments, **keywords)
        if keywords or len(arguments) != count:
            bound = signature.bind(*arguments, **keywords)
            bound.apply_defaults()
            arguments = bound.args
        requires_grad = False
        for at, item in tensors:
            tensor = arguments[at]
            if type(tensor) in _PLAIN:
                requires_grad |= tensor.requires_grad
            elif isinstance(tensor, Tensor):
                return op(*arguments)
            elif tensor is not None or not item.optional:
                raise TypeError(f"{item.name} must be a tensor, not {type(tensor).__name__}")
        way = followed if needs_autograd(requires_grad) else plain
        if torch.is_autocast_enabled():
            return way(*casts.cast(declaration, policy, arguments))
        return way(*arguments)

    call.__name__ = call.__qualname__ = name.split("::")[1]
    call.__signature__ = signature  # type: ignore[attr-defined]
    call._results = [item.name for item in declaration.results]  # type: ignore[attr-defined]
    return call


def custom_op(
    name: str,
    signature: str,
    *kernels: Kernel | TunedKernel,
    backward: Callable[..., Any] | None = None,
    sizes: Mapping[str, Callable[..., Any]] | None = None,
    autocast: str = "promote",
    grid: object = None,
    block: object = None,
    shared_bytes: object = None,
    cluster: object = None,
    cooperative: object = None,
) -> Callable[..., Any]:
    """Register the ``torch.library`` op ``namespace::name``, and return a function that calls it.

    ``signature`` is like ``"x[rows... width], eps=1e-5 -> y[rows... width]"``. A call allocates the
    results and launches the kernels in order, each with the tensors, numbers and sizes that its
    parameters name. ``backward`` takes arguments, results and gradients such as ``grad_y`` by name.
    The settings from ``grid`` on are for kernels that are not tuned.
    """
    given = settings_of(grid, block, shared_bytes, cluster, cooperative)
    settings = {setting: value for setting, value in given.items() if value is not None}
    try:
        if not re.fullmatch(r"(?!opforge::)[A-Za-z_]\w*::[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError("its name needs a namespace of your own, as in my_project::softmax")
        if autocast not in casts.POLICIES:
            raise ValueError(f"autocast must be one of {casts.POLICIES}, and is {autocast!r}")
        declaration, launches = _launches(name, signature, kernels, sizes or {}, settings)
        changed = declaration.changed
        if changed and backward is not None:
            raise ValueError(
                f"it cannot have a backward, since it changes '{changed[0]}' in place. If the "
                "kernel only reads that, make it a pointer to const"
            )
        gradients = None if changed else Gradients(name, declaration, backward)
    except (TypeError, ValueError) as error:
        raise type(error)(f"cannot define {name}: {error}") from None
    op, eager = _register(name, declaration, launches, gradients, autocast)
    return _caller(name, declaration, op, eager, launches.run, autocast)
