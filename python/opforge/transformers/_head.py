"""What `accelerate` gives to a causal language model: a forward pass, and a way to generate."""

import sys
from typing import Any, ClassVar

import torch
from torch import Tensor
from transformers.loss import loss_utils

from opforge._llm.cross_entropy import linear_cross_entropy
from opforge._llm.linear import is_stock_linear
from opforge.transformers import _quantized
from opforge.transformers._families import Family
from opforge.transformers._generation import loop
from opforge.transformers._logits import PendingLogits, lazy_output, sample_of, with_weight
from opforge.transformers._replacement import Replacement, is_watched


def _obstacle_to_fusing(model: Any) -> str | None:
    if not is_stock_linear(model.lm_head) or model.lm_head.bias is not None:
        return "its lm_head is not a plain Linear without a bias"
    if is_watched(model.lm_head):
        return "its lm_head has a hook"
    loss = loss_utils.LOSS_MAPPING.get(model.loss_type or "ForCausalLM")
    if "_loss_function" in vars(model) or loss is not loss_utils.ForCausalLMLoss:
        return "it has a loss function of its own"
    return None


class Head(Replacement):
    summary = "output projection with its loss"
    _output: ClassVar[Any]
    _modeling: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not hasattr(cls, "_stock"):
            return
        cls._modeling = sys.modules[cls._stock.__module__]
        cls._output = lazy_output(getattr(cls._modeling, cls._family.output))

    @classmethod
    def obstacle(cls, module: Any, family: Family) -> str | None:
        return _obstacle_to_fusing(module)

    def forward(self: Any, *arguments: Any, **keywords: Any) -> Any:
        given = {self._argument_names[at]: each for at, each in enumerate(arguments)} | keywords
        labels, kept = given.pop("labels", None), given.pop("logits_to_keep", 0)
        as_dict = given.pop("return_dict", None)
        if (
            labels is None
            or isinstance(kept, Tensor)
            or kept != 0
            or not (self.config.return_dict if as_dict is None else as_dict)
            or _obstacle_to_fusing(self) is not None
            # DataParallel and FSDP1 lend the model a weight that is gone when the logits are read.
            or not isinstance(self.lm_head.weight, torch.nn.Parameter)
        ):
            return self._stock.forward(self, *arguments, **keywords)

        outputs = self.base_model(**given, return_dict=True)
        rest = {key: value for key, value in outputs.items() if key != "last_hidden_state"}
        loss, logits = self._loss_and_logits(outputs.last_hidden_state, labels, given)
        if rest.get("router_logits") is not None:
            rest["aux_loss"] = self._modeling.load_balancing_loss_func(
                rest["router_logits"],
                self.num_experts,
                self.num_experts_per_tok,
                given.get("attention_mask"),
            )
            loss = loss + self.router_aux_loss_coef * rest["aux_loss"].to(loss.device)
        return self._output(loss=loss, logits=logits, **rest)

    def _loss_and_logits(
        self: Any, hidden: Tensor, labels: Tensor, options: dict[str, Any]
    ) -> tuple[Tensor, PendingLogits]:
        ignored = options.get("ignore_index", -100)
        targets = options.get("shift_labels")
        if targets is None:
            targets = torch.nn.functional.pad(labels[..., 1:], (0, 1), value=ignored)
        softcap = self.config.final_logit_softcapping if self._family.caps_logits else None
        samples = []

        def score(x: Tensor, weight: Tensor) -> Tensor:
            samples.append(sample_of(weight))
            return linear_cross_entropy(
                x.flatten(0, -2),
                weight,
                targets.flatten().to(x.device),
                ignore_index=ignored,
                softcap=softcap,
                num_items_in_batch=options.get("num_items_in_batch"),
            )

        loss = with_weight(self.lm_head, score, hidden)
        return loss, PendingLogits(self.lm_head, hidden, samples[0], softcap)


class GeneratingHead(Head):
    summary = "output projection with its loss, and generate"

    def _sample(
        self: Any,
        input_ids: Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        synced_gpus: bool = False,
        streamer: Any = None,
        **inputs: Any,
    ) -> Any:
        """`generate` calls it for greedy search and for sampling."""
        given = (input_ids, logits_processor, stopping_criteria, generation_config)
        loop.check_prompts(self, input_ids, inputs.get("attention_mask"))
        tokens = None if synced_gpus else loop.generate(self, *given, streamer, inputs)
        if tokens is not None:
            return tokens
        return self._stock._sample(
            self, *given, synced_gpus=synced_gpus, streamer=streamer, **inputs
        )

    def train(self: Any, mode: bool = True) -> Any:
        if mode and _quantized.bits_of(self):
            _quantized.refuse("trained")
        return self._stock.train(self, mode)

    def save_pretrained(self: Any, *arguments: Any, **keywords: Any) -> Any:
        # The stock one would write the config before it came to the weights.
        if _quantized.bits_of(self):
            _quantized.refuse("saved")
        return self._stock.save_pretrained(self, *arguments, **keywords)
