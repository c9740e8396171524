"""Helpers that make a BERT or a RoBERTa sparse, and fit its inputs to the blocks."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from opforge.ops.sparse_attention.bert_sparse_self_attention import BertSparseSelfAttention
from opforge.ops.sparse_attention.sparsity_config import SparsityConfig

__all__ = ["SparseAttentionUtils"]


def _encoder_of(model: Any) -> tuple[Any, int]:
    """Also returns how many rows of the position table come before the first position's."""
    if hasattr(model, "bert"):
        return model.bert, 0
    if hasattr(model, "roberta"):
        return model.roberta, 2
    raise ValueError(f"a {type(model).__name__} has neither .bert nor .roberta")


def _check_is_encoder(config: Any) -> None:
    if getattr(config, "is_decoder", False):
        raise ValueError("the model is a decoder, and BertSparseSelfAttention has no causal mask")


class SparseAttentionUtils:
    """DeepSpeed's static helpers."""

    @staticmethod
    def extend_position_embedding(model: Any, max_position: int) -> Any:
        """Repeat the table of positions until it has ``max_position`` of them."""
        encoder, reserved = _encoder_of(model)
        embeddings = encoder.embeddings
        table = embeddings.position_embeddings
        old = table.weight.shape[0] - reserved
        if max_position <= old:
            raise ValueError(f"max_position is {max_position}, and the model has {old} already")
        rows = torch.arange(max_position, device=table.weight.device) % old + reserved
        table.weight.data = torch.cat([table.weight.data[:reserved], table.weight.data[rows]])
        total = table.num_embeddings = max_position + reserved
        model.config.max_position_embeddings = total
        # Hugging Face's models keep the default ids of the longest input.
        if isinstance(getattr(embeddings, "position_ids", None), Tensor):
            embeddings.position_ids = torch.arange(total, device=rows.device)[None]
        if isinstance(getattr(embeddings, "token_type_ids", None), Tensor):
            embeddings.token_type_ids = embeddings.token_type_ids.new_zeros(1, total)
        return model

    @staticmethod
    def update_tokenizer_model_max_length(tokenizer: Any, max_position: int) -> Any:
        tokenizer.model_max_length = tokenizer.init_kwargs["model_max_length"] = max_position
        return tokenizer

    @staticmethod
    def replace_model_self_attention_with_sparse_self_attention(
        model: Any, max_position: int, sparsity_config: SparsityConfig | None = None
    ) -> Any:
        encoder, reserved = _encoder_of(model)
        _check_is_encoder(model.config)
        model.config.max_position_embeddings = max_position + reserved
        SparseAttentionUtils.replace_self_attention_layer_with_sparse_self_attention_layer(
            model.config, encoder.encoder.layer, sparsity_config
        )
        return model

    @staticmethod
    def replace_self_attention_layer_with_sparse_self_attention_layer(
        config: Any, layers: Iterable[Any], sparsity_config: SparsityConfig | None = None
    ) -> Iterable[Any]:
        """Swap each layer's ``attention.self``, and keep its three projections."""
        _check_is_encoder(config)
        for layer in layers:
            dense = layer.attention.self
            sparse = BertSparseSelfAttention(config, sparsity_config)
            sparse.query, sparse.key, sparse.value = dense.query, dense.key, dense.value
            if type(dense).__module__.startswith("transformers."):
                sparse.register_forward_pre_hook(_from_hugging_face, with_kwargs=True)
                sparse.register_forward_hook(_to_hugging_face)
            layer.attention.self = sparse
        return layers

    @staticmethod
    def pad_to_block_size(
        block_size: int,
        input_ids: Tensor | None,
        attention_mask: Tensor | None,
        token_type_ids: Tensor | None,
        position_ids: Tensor | None,
        inputs_embeds: Tensor | None,
        pad_token_id: int,
        model_embeddings: Any,
    ) -> tuple[Any, ...]:
        """Return the count of tokens added on the right, and then the five inputs."""
        first = input_ids if input_ids is not None else inputs_embeds
        if first is None:
            raise ValueError("there are neither input_ids nor inputs_embeds")
        added = -first.shape[1] % block_size

        def padded(tensor: Tensor | None, value: int) -> Tensor | None:
            if tensor is None or not added:
                return tensor
            return torch.nn.functional.pad(tensor, (0, added), value=value)

        if inputs_embeds is not None and added:
            tokens = torch.full((len(inputs_embeds), added), pad_token_id, device=first.device)
            inputs_embeds = torch.cat([inputs_embeds, model_embeddings(tokens)], dim=1)
        return (
            added,
            padded(input_ids, pad_token_id),
            padded(attention_mask, 0),
            padded(token_type_ids, 0),
            padded(position_ids, pad_token_id),
            inputs_embeds,
        )

    @staticmethod
    def unpad_sequence_output(pad_len: int, sequence_output: Tensor) -> Tensor:
        return sequence_output[:, : sequence_output.shape[1] - pad_len]


def _from_hugging_face(
    _module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Its layers pass more, and a mask that is bool or additive and has a row for each query."""
    hidden_states = arguments[0] if arguments else keywords["hidden_states"]
    mask = arguments[1] if len(arguments) > 1 else keywords.get("attention_mask")
    if mask is not None and mask.dim() == 4:
        mask = mask[:, 0, 0]
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, float("-inf"))
    return (hidden_states, mask), {}


def _to_hugging_face(_module: Any, _arguments: Any, context: Tensor) -> tuple[Tensor, None]:
    return context, None
