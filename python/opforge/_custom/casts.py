"""What autocast does to a custom op's arguments."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from opforge._custom.declaration import Declaration

POLICIES = ("promote", "lower", "float32")


def cast(declaration: Declaration, policy: str, arguments: Sequence[Any]) -> list[Any]:
    """Give each tensor its pointer's type. The policy picks one for each template parameter."""
    values = dict(zip([item.name for item in declaration.arguments], arguments, strict=False))
    eligible = [
        item
        for item in declaration.tensors
        if (tensor := values.get(item.name)) is not None
        and tensor.is_floating_point()
        and tensor.dtype != torch.float64
    ]
    dtypes = {item.name: values[item.name].dtype for item in eligible}
    for item in eligible:
        peers = [each for each in eligible if item.like and each.like == item.like]
        if item.is_changed or not (peers or (item.dtype and item.dtype.is_floating_point)):
            continue
        if not peers:
            dtype = item.dtype
        elif changed := [each for each in peers if each.is_changed]:
            dtype = dtypes[changed[0].name]
        elif policy == "promote":
            dtype = functools.reduce(torch.promote_types, [dtypes[each.name] for each in peers])
        else:
            dtype = torch.get_autocast_dtype("cuda") if policy == "lower" else torch.float32
        values[item.name] = values[item.name].to(dtype)
    return list(values.values())
