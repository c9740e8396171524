"""A model's output whose logits are computed when they are first read."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from opforge._torch_versions import hooks_of
from opforge.ops import _shards


def with_weight(projection: Any, function: Callable[[Tensor, Tensor], Any], hidden: Tensor) -> Any:
    """Return `function(hidden, weight)`, within any hooks that gather the weight."""
    if not hooks_of(projection):
        return function(hidden, projection.weight)
    projection.forward = lambda given: function(given, projection.weight)
    try:
        return projection(hidden)
    finally:
        del projection.forward


def sample_of(weight: Tensor) -> Tensor:
    """It shows a step of any optimizer, even of one that hides its writes from autograd."""
    return weight.detach()[:, 0].clone()


class PendingLogits:
    """It stands in an output, where code that copies outputs or looks for tensors passes it by."""

    def __init__(
        self, projection: Any, hidden: Tensor, sample: Tensor, softcap: float | None
    ) -> None:
        self._projection, self._hidden, self._sample = projection, hidden, sample
        self._softcap = softcap
        self._has_grad = torch.is_grad_enabled()
        self._autocast = torch.get_autocast_dtype("cuda"), torch.is_autocast_enabled("cuda")
        self._logits: Tensor | None = None

    def get(self) -> Tensor:
        if self._logits is None:
            is_sharded = _shards.is_dtensor(self._projection.weight) and not hooks_of(
                self._projection
            )
            if is_sharded and self._has_grad and torch.is_grad_enabled():
                raise RuntimeError(
                    "the logits are computed when first read, and FSDP has sharded lm_head's "
                    "weight again, so they can have no gradient: read them under torch.no_grad()"
                )
            with (
                torch.set_grad_enabled(self._has_grad and not is_sharded),
                torch.autocast("cuda", *self._autocast),
            ):
                self._logits = with_weight(self._projection, self._compute, self._hidden)
        return self._logits

    def is_under_zero3(self) -> bool:
        return hasattr(self._projection.weight, "ds_id")

    def _compute(self, hidden: Tensor, weight: Tensor) -> Tensor:
        if _shards.is_dtensor(weight):
            weight = _shards.whole(_shards.local(weight), weight).to(self._sample.dtype)
        if not torch.compiler.is_compiling() and not self._is_as_it_was(weight):
            raise RuntimeError(
                "the logits are computed when first read, and lm_head's weight has changed since "
                "the forward pass: read them before the optimizer's step"
            )
        logits, cap = nn.functional.linear(hidden, weight), self._softcap
        return logits if cap is None else torch.tanh(logits / cap) * cap

    def _is_as_it_was(self, weight: Tensor) -> bool:
        if weight.dim() != 2 or weight.dtype != self._sample.dtype:
            return False
        return sample_of(weight).allclose(self._sample, rtol=0, atol=0, equal_nan=True)


def _resolved(value: Any) -> Any:
    return value.get() if isinstance(value, PendingLogits) else value


@functools.cache
def lazy_output(stock: Any) -> Any:
    """Return a subclass of one of transformers' outputs, whose `logits` may be pending."""

    # FSDP copies a dataclass through its fields. It finds this name, which computes nothing.
    fields = {name: copy.copy(field) for name, field in stock.__dataclass_fields__.items()}
    fields["logits"].name = "_logits"

    class Output(stock):  # type: ignore[misc]
        _copied_fields = fields

        def __init__(self, *arguments: Any, **keywords: Any) -> None:
            if "_logits" in keywords:
                keywords["logits"] = keywords.pop("_logits")
            super().__init__(*arguments, **keywords)
            if not torch.compiler.is_compiling():
                self.__dict__["__dataclass_fields__"] = self._copied_fields

        @property
        def _logits(self) -> Any:
            return self.__dict__.get("logits")

        @property
        def logits(self) -> Any:
            return _resolved(self._logits)

        @logits.setter
        def logits(self, value: Any) -> None:
            self.__dict__["logits"] = value
            if "__dataclass_fields__" in self.__dict__:
                dict.__setitem__(self, "logits", value)

        def __getitem__(self, key: Any) -> Any:
            if isinstance(key, str):
                return self.get(key) if key in self else super().__getitem__(key)
            keys = list(self)[key]
            return self[keys] if isinstance(keys, str) else tuple(self[each] for each in keys)

        def get(self, key: str, default: Any = None) -> Any:
            return _resolved(super().get(key, default))

        # In training, accelerate's autocast and FSDP go through these at every step.
        def items(self) -> Any:
            return super().items() if torch.is_grad_enabled() else self._whole().items()

        def values(self) -> Any:
            return super().values() if torch.is_grad_enabled() else self._whole().values()

        def keys(self) -> Any:
            """ZeRO-3 reads the value of every key at every step."""
            pending = self._logits
            hides = isinstance(pending, PendingLogits) and pending.is_under_zero3()
            return [key for key in self if key != "logits"] if hides else super().keys()

        def to_tuple(self) -> tuple[Any, ...]:
            return tuple(self[key] for key in self)

        def __reduce__(self) -> Any:
            return self._whole().__reduce__()

        def _whole(self) -> Any:
            return stock(**{key: self[key] for key in self})

    Output.__name__ = Output.__qualname__ = stock.__name__
    return Output
