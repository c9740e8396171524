"""Users' functions that say by their parameters' names what they need."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any


class Formula:
    """Such a function. A parameter with a default keeps it, unless its name is among `known`."""

    def __init__(self, function: Callable[..., Any], role: str, known: Collection[str]) -> None:
        if not callable(function):
            raise TypeError(f"{role} takes a function, not {type(function).__name__}")
        parameters = list(inspect.signature(function).parameters.values())
        for each in parameters:
            if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD, each.POSITIONAL_ONLY):
                raise TypeError(f"{role} is given its arguments by name, and cannot take {each}")
            if each.name not in known and each.default is each.empty:
                raise TypeError(
                    f"{role} asks for '{each.name}', and can have only: {', '.join(known)}"
                )
        self.names = [each.name for each in parameters if each.name in known]
        leading = [each.name for each in parameters if each.kind != each.KEYWORD_ONLY]
        # It takes the values of `names`, in their order.
        self.by_place: Callable[..., Any] = (
            function
            if leading[: len(self.names)] == self.names
            else lambda *values: function(**dict(zip(self.names, values, strict=True)))
        )

    def __call__(self, values: Mapping[str, Any]) -> Any:
        return self.by_place(*[values[name] for name in self.names])
