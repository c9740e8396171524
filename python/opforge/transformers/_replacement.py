"""How a module gets a new forward pass, and keeps all else.

Its class becomes a subclass of the same name. So its parameters, hooks and checkpoints stay as they
are, and a copy of it, such as DataParallel's, uses its own weights.
"""

import functools
import inspect
from typing import Any, ClassVar

from torch import nn

from opforge._torch_versions import hooks_of
from opforge.transformers._families import Family

# Their hooks gather a module's parameters, and do not mind what it takes or returns.
_SHARDERS = ("torch.distributed.fsdp", "torch.distributed._composable.fsdp", "deepspeed.")


class Replacement(nn.Module):
    #: For the account.
    summary: ClassVar[str]
    _family: ClassVar[Family]
    _stock: ClassVar[Any]
    #: Of the stock forward pass, in their order.
    _argument_names: ClassVar[tuple[str, ...]]

    @classmethod
    def children_in(cls, family: Family) -> set[str]:
        """The names of the children that it expects."""
        return set()

    @classmethod
    def obstacle(cls, module: Any, family: Family) -> str | None:
        """Why it cannot serve this module."""
        found, expected = {name for name, _ in module.named_children()}, cls.children_in(family)
        if unusual := found ^ expected:
            return f"it differs from the usual one in {', '.join(sorted(unusual))}"
        return None

    def __reduce_ex__(self, _protocol: Any) -> tuple[Any, ...]:
        replacement = type(self).__bases__[0]
        return (
            _blank,
            (replacement, self._stock, self._family),
            vars(self) | {"_compiled_call_impl": None},
        )


@functools.cache
def class_for(replacement: Any, stock: Any, family: Family) -> type[Replacement]:
    # Trainer and generate read the signature, so that must stay the stock one.
    @functools.wraps(stock.forward)
    def forward(self: Any, *arguments: Any, **keywords: Any) -> Any:
        return replacement.forward(self, *arguments, **keywords)

    members = {
        "forward": forward,
        "_family": family,
        "_stock": stock,
        "_argument_names": tuple(inspect.signature(stock.forward).parameters)[1:],
        "__module__": stock.__module__,
        "__doc__": stock.__doc__,
    }
    return type(stock.__name__, (replacement, stock), members)


def _blank(replacement: Any, stock: Any, family: Family) -> Replacement:
    return object.__new__(class_for(replacement, stock, family))


def foreign_forward(kind: Any) -> str | None:
    """The file of its forward pass, if another library has put one from there in the class."""
    owner = next(base for base in kind.__mro__ if "forward" in vars(base))
    home: str = inspect.unwrap(kind.forward).__code__.co_filename
    return None if home == inspect.getfile(owner) else home


def is_watched(module: nn.Module) -> bool:
    """Whether a hook would notice if the module took or returned something else."""
    homes = [getattr(hook, "__module__", None) or "" for hook in hooks_of(module)]
    return not all(home.startswith(_SHARDERS) for home in homes)
