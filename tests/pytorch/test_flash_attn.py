"""opforge.ops.flash_attn keeps flash-attn's names, layouts and conventions."""

import inspect
import math

import llm_reference as reference
import pytest
import torch
from attention_reference import assert_matches, with_gradients
from llm_reference import assert_near
from opforge.ops import flash_attn
from opforge.ops.flash_attn import bert_padding
from test_kv_cache import tables
from test_llm_attention import on_gpu

TAIL = (
    "dropout_p=0.0, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0, "
    "alibi_slopes=None, deterministic=False, return_attn_probs=False"
)
LENGTHS = "cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k"
SIGNATURES = {
    "func": f"q, k, v, {TAIL}",
    "qkvpacked_func": f"qkv, {TAIL}",
    "kvpacked_func": f"q, kv, {TAIL}",
    "varlen_func": f"q, k, v, {LENGTHS}, {TAIL}, block_table=None",
    "varlen_qkvpacked_func": f"qkv, cu_seqlens, max_seqlen, {TAIL}",
    "varlen_kvpacked_func": f"q, kv, {LENGTHS}, {TAIL}",
    "with_kvcache": "q, k_cache, v_cache, k=None, v=None, rotary_cos=None, rotary_sin=None, "
    "cache_seqlens=None, cache_batch_idx=None, cache_leftpad=None, block_table=None, "
    "softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0, "
    "rotary_interleaved=True, alibi_slopes=None, num_splits=0, return_softmax_lse=False",
}


def randn(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def plain(q, k, v, **options):
    inputs = (each.transpose(1, 2) for each in (q, k, v))
    return reference.attend(*inputs, align="bottom_right", **options)[0].transpose(1, 2)


def plain_packed(q, k, v, **options):
    inputs = (each.transpose(0, 1)[None] for each in (q, k, v))
    return reference.attend_packed(*inputs, align="bottom_right", **options)[0][0].transpose(0, 1)


@pytest.mark.parametrize("name", SIGNATURES)
def test_the_arguments_are_flash_attns(name):
    parameters = inspect.signature(getattr(flash_attn, f"flash_attn_{name}")).parameters.values()
    assert (
        ", ".join(str(each.replace(annotation=each.empty)) for each in parameters)
        == SIGNATURES[name]
    )


def test_padding_comes_off_and_goes_back_on():
    states = torch.arange(1.0, 9).view(2, 4, 1)
    mask, unused = torch.tensor([[0, 1, 1, 0], [1, 0, 0, 0]]), torch.eye(2, 4).long()
    tokens, indices, starts, longest, used = bert_padding.unpad_input(states, mask, unused)
    assert tokens.flatten().tolist() == [1, 2, 3, 5, 6]
    assert (starts.tolist(), longest, used.tolist()) == ([0, 3, 5], 3, [2, 1])
    assert starts.dtype == used.dtype == torch.int32
    assert torch.equal(
        bert_padding.pad_input(tokens, indices, 2, 4), states * (mask + unused)[..., None]
    )


def test_rows_that_hold_several_sequences_are_unpadded():
    states = torch.arange(8.0).view(2, 4, 1)
    tokens, indices, starts, longest = bert_padding.unpad_input_for_concatenated_sequences(
        states, torch.tensor([[1, 2, 0, 0], [2, 0, 0, 0]])
    )
    assert tokens.flatten().tolist() == indices.tolist() == [0, 1, 2, 4, 5]
    assert (starts.tolist(), starts.dtype, longest) == ([0, 1, 3, 5], torch.int32, 2)
    chosen, whole = bert_padding.index_first_axis_residual(states, indices[1:2])
    assert (chosen.tolist(), whole.tolist()) == (states[1:].tolist(), states.tolist())


@pytest.mark.parametrize("size", [59, 128])
def test_the_three_layouts_of_a_batch(cuda, size):
    assert_matches(
        lambda *qkv: flash_attn.flash_attn_func(
            *qkv, causal=True, window_size=(90, -1), softcap=8.0
        ),
        lambda *qkv: plain(*qkv, causal=True, window=(90, None), softcap=8),
        *[randn(2, length, heads, size) for length, heads in ((150, 6), (333, 2), (333, 2))],
    )
    assert_matches(
        lambda qkv: flash_attn.flash_attn_qkvpacked_func(qkv, 0.0, 0.2, True),
        lambda qkv: plain(*qkv.unbind(2), scale=0.2, causal=True),
        randn(2, 700, 3, 2, size),
    )
    assert_matches(
        flash_attn.flash_attn_kvpacked_func,
        lambda q, kv: plain(q, *kv.unbind(2)),
        randn(1, 9, 4, size),
        randn(1, 99, 2, 1, size),
    )


def test_the_three_layouts_of_packed_sequences(cuda):
    starts = ([0, 30, 31, 200], [0, 90, 290, 400])
    lengths = (*map(on_gpu, starts), 169, 200)
    assert_matches(
        lambda *qkv: flash_attn.flash_attn_varlen_func(*qkv, *lengths, causal=True),
        lambda *qkv: plain_packed(*qkv, starts=starts, causal=True),
        *[randn(200, 4, 64), randn(400, 2, 64), randn(400, 2, 64)],
    )
    assert_matches(
        lambda qkv: flash_attn.flash_attn_varlen_qkvpacked_func(qkv, lengths[1], 200),
        lambda qkv: plain_packed(*qkv.unbind(1), starts=(starts[1], starts[1])),
        randn(400, 3, 2, 64),
    )
    assert_matches(
        lambda q, kv: flash_attn.flash_attn_varlen_kvpacked_func(
            q, kv, *lengths, window_size=(5, 7)
        ),
        lambda q, kv: plain_packed(q, *kv.unbind(1), starts=starts, window=(5, 7)),
        *[randn(200, 4, 64), randn(400, 2, 2, 64)],
    )


def test_packed_queries_attend_to_pages(cuda):
    starts = ([0, 130, 131], [0, 300, 500])
    q, k, v = randn(131, 4, 64), randn(4, 256, 2, 64), randn(4, 256, 2, 64)
    out = flash_attn.flash_attn_varlen_func(
        q, k, v, *map(on_gpu, starts), 130, 300, causal=True, block_table=on_gpu([[3, 1], [2, 0]])
    )
    k, v = (torch.cat([each[3], each[1, :44], each[2, :200]]) for each in (k, v))
    assert_near(out, lambda *qkv: plain_packed(*qkv, starts=starts, causal=True), q, k, v)


def test_the_lse_is_infinite_with_no_key_and_causal_alibi_counts_from_key_0(cuda):
    q, k, v = randn(1, 50, 2, 64), randn(1, 40, 2, 64), randn(1, 40, 2, 64)
    slopes = torch.rand(2, device=cuda)
    scores = torch.einsum("bqhd,bkhd->bhqk", q.float(), k.float()) / 8
    scores += slopes[:, None, None] * torch.arange(40, device=cuda)
    hidden = torch.ones(50, 40, dtype=torch.bool, device=cuda).triu(-9)
    expected = scores.masked_fill(hidden, -math.inf).logsumexp(-1)
    expected[..., :10] = math.inf
    options = {"causal": True, "alibi_slopes": slopes}

    out, lse, weights = flash_attn.flash_attn_func(q, k, v, **options, return_attn_probs=True)
    assert out[:, :10].count_nonzero() == weights.numel() == 0
    torch.testing.assert_close(lse, expected, atol=1e-4, rtol=0)
    _, lse, _ = flash_attn.flash_attn_varlen_func(
        q[0],
        k[0],
        v[0],
        on_gpu([0, 50]),
        on_gpu([0, 40]),
        50,
        40,
        **options,
        return_attn_probs=True,
    )
    torch.testing.assert_close(lse, expected[0], atol=1e-4, rtol=0)
    _, lse = flash_attn.flash_attn_with_kvcache(q, k, v, **options, return_softmax_lse=True)
    torch.testing.assert_close(lse, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("splits", [0, 1, 3])
@pytest.mark.parametrize("causal", [False, True])
def test_without_a_causal_mask_all_queries_take_one_position(cuda, causal, splits):
    q, k, v = randn(1, 4, 4, 64), randn(1, 4, 2, 64), randn(1, 4, 2, 64)
    caches, rotary = [randn(3, 512, 2, 64) for _ in "kv"], tables(512, 16, q.dtype)
    index = {"cache_batch_idx": on_gpu([2]), "cache_leftpad": on_gpu([7])}
    out = flash_attn.flash_attn_with_kvcache(
        q, *caches, k, v, *rotary, 300, **index, causal=causal, num_splits=splits
    )

    def rotated(tokens, positions):
        return reference.rotated(tokens[0].transpose(0, 1), *rotary, positions, True).transpose(
            0, 1
        )

    torch.testing.assert_close(caches[0][2, 300:304], rotated(k, slice(300, 304)))
    assert torch.equal(caches[1][2, 300:304], v[0])
    q = rotated(q, slice(300, 304 if causal else 301))[None]
    assert_near(
        out, lambda *qkv: plain(*qkv, causal=causal), q, *(each[2:, 7:304] for each in caches)
    )


def test_torchs_deterministic_mode_is_followed_also_when_compiled(cuda):
    inputs = [randn(2, 2048, 8, 64) for _ in "qkv"]
    asked = with_gradients(
        lambda *qkv: flash_attn.flash_attn_func(*qkv, deterministic=True), inputs, inputs[0]
    )
    torch.use_deterministic_algorithms(True)
    try:
        for function in (
            flash_attn.flash_attn_func,
            torch.compile(flash_attn.flash_attn_func, fullgraph=True),
        ):
            assert all(map(torch.equal, with_gradients(function, inputs, inputs[0]), asked))
    finally:
        torch.use_deterministic_algorithms(False)


def test_what_is_not_supported_is_refused_by_name():
    q = torch.ones(1, 4, 2, 8)
    for call, message in [
        (
            lambda: flash_attn.flash_attn_func(q, q, q, 0.1, return_attn_probs=True),
            "return_attn_probs",
        ),
        (lambda: flash_attn.flash_attn_func(q[0], q, q), r"must be \[batch, length, heads, size\]"),
        (lambda: flash_attn.flash_attn_qkvpacked_func(q), r"must end in \[3, heads, size\]"),
        (lambda: flash_attn.flash_attn_with_kvcache(q, q, q, q, q), "give cache_seqlens"),
        (lambda: flash_attn.flash_attn_with_kvcache(q, q, q, rotary_cos=q), "both rotary_cos"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
