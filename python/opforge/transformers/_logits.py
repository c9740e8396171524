"""A model's output whose logits are computed when they are first read."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from opforge._llm.linear import is_dense
from opforge._torch_versions import hooks_of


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
        self, projection: nn.Module, hidden: Tensor, sample: Tensor, softcap: float | None
    ) -> None:
        self._projection, self._hidden, self._sample = projection, hidden, sample
        self._softcap = softcap
        self._has_grad = torch.is_grad_enabled()
        self._autocast = torch.get_autocast_dtype("cuda"), torch.is_autocast_enabled("cuda")
        self._logits: Tensor | None = None

    def get(self) -> Tensor:
        if self._logits is None:
            with torch.set_grad_enabled(self._has_grad), torch.autocast("cuda", *self._autocast):
                self._logits = with_weight(self._projection, self._compute, self._hidden)
        return self._logits

    def _compute(self, hidden: Tensor, weight: Tensor) -> Tensor:
        if not is_dense(weight) or not self._is_as_it_was(weight):
            raise RuntimeError(
                "the logits are computed when first read, and lm_head's weight has changed since "
                "the forward pass: read them before the optimizer's step, or with FSDP, before "
                "the backward pass"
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

    class Output(stock):  # type: ignore[misc]
        @property
        def logits(self) -> Any:
            return _resolved(self.__dict__.get("logits"))

        @logits.setter
        def logits(self, value: Any) -> None:
            self.__dict__["logits"] = value

        def __getitem__(self, key: Any) -> Any:
            if isinstance(key, str):
                return self.get(key) if key in self else super().__getitem__(key)
            keys = list(self.keys())[key]
            return self[keys] if isinstance(keys, str) else tuple(self[each] for each in keys)

        def get(self, key: str, default: Any = None) -> Any:
            return _resolved(super().get(key, default))

        # In training, accelerate's autocast and FSDP go through these at every step.
        def items(self) -> Any:
            return super().items() if torch.is_grad_enabled() else self._whole().items()

        def values(self) -> Any:
            return super().values() if torch.is_grad_enabled() else self._whole().values()

        def __reduce__(self) -> Any:
            return self._whole().__reduce__()

        def _whole(self) -> Any:
            return stock(**{key: self[key] for key in self.keys()})

    Output.__name__ = Output.__qualname__ = stock.__name__
    return Output
