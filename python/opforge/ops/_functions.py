"""What the modules that DeepSpeed loads share."""

from collections.abc import Sequence

from torch import Tensor

from opforge import _native


class TensorLists:
    """The argument of that name, which has a list of tensors for each role."""

    def __init__(self, *roles: str) -> None:
        self._roles = roles

    def describe(self, role: str, index: int) -> str:
        return f"tensor_lists[{self._roles.index(role)}][{index}] (the {role})"

    def checked(self, lists: Sequence[Sequence[Tensor]]) -> list[list[Tensor]]:
        sizes, count = [len(tensors) for tensors in lists], len(self._roles)
        if len(sizes) != count or len(set(sizes)) != 1:
            raise ValueError(
                f"tensor_lists must be {count} lists of one length, and their lengths are {sizes}"
            )
        return [list(tensors) for tensors in lists]


def require_host(batch: _native.Batch, name: str) -> None:
    if batch.devices != [_native.ON_HOST]:
        raise ValueError(f"{name} is on a GPU, and this op runs on the CPU")
