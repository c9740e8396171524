"""What a call of `generate` asks for, read from the objects that Hugging Face has made for it."""

import dataclasses
import math
from typing import Any

import torch
import transformers
from torch import Tensor

from opforge.transformers._generation.weights import Members, UnsupportedError

# In the order in which the kernel applies them, each with the attribute that is its setting.
_PROCESSORS: dict[type, tuple[str, str]] = {
    transformers.RepetitionPenaltyLogitsProcessor: ("repetition_penalty", "penalty"),
    transformers.TemperatureLogitsWarper: ("temperature", "temperature"),
    transformers.TopKLogitsWarper: ("top_k", "top_k"),
    transformers.TopPLogitsWarper: ("top_p", "top_p"),
    transformers.MinPLogitsWarper: ("min_p", "min_p"),
}
_CACHES = ("cache", "past_key_values")
_KNOWN_INPUTS = (
    "attention_mask",
    "position_ids",
    "logits_to_keep",
    "use_cache",
    "tokenizer",
    *_CACHES,
)
_MOST_END_TOKENS = 32


@dataclasses.dataclass
class Request:
    #: On the CPU, as is `padding`.
    prompts: Tensor
    padding: Tensor
    max_length: int
    min_length: int
    sampling: Members
    end_tokens: list[int]
    #: What a sequence gets once it has stopped. With None it goes on until all have.
    pad_token: int | None
    #: Those that only the host can check.
    criteria: Any
    #: Columns that are padding in every sequence. They come before `prompts`, and no length or
    #: padding here counts them.
    margin: Tensor


def _is_stock(processor: Any) -> bool:
    return (
        getattr(processor, "prompt_ignore_length", None) is None
        and getattr(processor, "min_tokens_to_keep", 1) == 1
        and getattr(processor, "filter_value", -math.inf) == -math.inf
    )


def _tokens_of(holder: Any) -> list[int]:
    return sorted(set(holder.eos_token_id.flatten().tolist()))


def _read_processors(processors: Any, end_tokens: list[int]) -> tuple[Members, int]:
    """Return the sampling's settings, and the least length."""
    sampling: Members = {}
    min_length, may_come = 0, list(_PROCESSORS)
    for each in processors:
        kind = type(each)
        may_ban = set(sampling) <= {"repetition_penalty", "temperature"}
        if kind in may_come and _is_stock(each):
            del may_come[: may_come.index(kind) + 1]
            name, attribute = _PROCESSORS[kind]
            sampling[name] = getattr(each, attribute)
            continue
        if kind is transformers.MinLengthLogitsProcessor:
            least = each.min_length
        elif kind is transformers.MinNewTokensLengthLogitsProcessor:
            least = each.prompt_length_to_skip + each.min_new_tokens
        else:
            least = None
        if least is None or not may_ban or _tokens_of(each) != end_tokens:
            raise UnsupportedError(f"it has a {kind.__name__}")
        min_length = max(min_length, least)
    return sampling, min_length


def _padding_of(prompts: Tensor, inputs: Members) -> Tensor:
    batch, length = prompts.shape
    padding = torch.zeros(batch, dtype=torch.int32, device="cpu")
    if (mask := inputs.get("attention_mask")) is not None:
        mask = mask.cpu()
        padding = (mask == 0).sum(-1, dtype=torch.int32)
    positions = torch.arange(length, device="cpu") - padding[:, None]
    is_token = positions >= 0
    if mask is not None and not (torch.equal(mask, is_token.to(mask)) and is_token[:, -1].all()):
        raise UnsupportedError("its padding is not all on the left")
    if (given := inputs.get("position_ids")) is not None and (
        given.shape not in ((1, length), (batch, length))
        or ((given.cpu() != positions) & is_token).any()
    ):
        raise UnsupportedError("it has position_ids of its own")
    return padding


def _check_options(config: Any, inputs: Members) -> None:
    if config.return_dict_in_generate:
        raise UnsupportedError("it asks for more than the tokens")
    if config.is_assistant:
        raise UnsupportedError("it assists another model")
    if config.cache_implementation not in (None, "dynamic", "static", "hybrid", "sliding_window"):
        raise UnsupportedError(f"it asks for the cache {config.cache_implementation!r}")
    for name, value in inputs.items():
        is_known = name in _KNOWN_INPUTS and not getattr(value, "_is_user_defined", False)
        if not is_known and value is not None and value is not False:
            raise UnsupportedError(f"it passes {name}")


def read_request(
    prompts: Tensor, processors: Any, criteria: Any, config: Any, inputs: Members
) -> Request:
    _check_options(config, inputs)
    if prompts.dim() != 2 or prompts.numel() == 0:
        raise UnsupportedError("it has no tokens")
    lengths, end_tokens = [], []
    others = transformers.StoppingCriteriaList()
    for each in criteria:
        if type(each) is transformers.MaxLengthCriteria:
            lengths.append(each.max_length)
        elif type(each) is transformers.EosTokenCriteria:
            end_tokens += _tokens_of(each)
        else:
            others.append(each)
    if not lengths or min(lengths) <= prompts.shape[1] or len(end_tokens) > _MOST_END_TOKENS:
        raise UnsupportedError("its length or its end tokens are out of the ordinary")
    sampling, min_length = _read_processors(processors, end_tokens)
    if config.do_sample:
        sampling.setdefault("temperature", 1.0)
    else:
        sampling = {"repetition_penalty": sampling.get("repetition_penalty")}
    pads = any(hasattr(each, "eos_token_id") for each in criteria)
    if pads and config._pad_token_tensor is None:
        raise UnsupportedError("it has no pad token")
    prompts = prompts.cpu()
    padding = _padding_of(prompts, inputs)
    # The penalty counts the pad token, so it keeps one.
    margin = max(int(padding.min()) - bool(sampling.get("repetition_penalty")), 0)
    return Request(
        prompts[:, margin:],
        padding - margin,
        min(lengths) - margin,
        max(min_length - margin, 0),
        sampling,
        end_tokens,
        int(config._pad_token_tensor) if pads else None,
        others,
        prompts[:, :margin],
    )
