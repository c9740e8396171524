"""DeepSpeed's sparse-attention classes."""

import copy
import itertools
import math
import random
import re
import subprocess
import sys
import types
import weakref

import pytest
import torch
from attention_reference import assert_matches, attend, softmax, token_mask, with_gradients
from opforge.ops import sparse_attention as ours

Utils = ours.SparseAttentionUtils
DTYPES = [torch.float16, torch.bfloat16, torch.float32]


def to_sparse(dense, layout, block):
    blocks = dense.unflatten(3, (-1, block)).unflatten(2, (-1, block)).transpose(3, 4)
    return blocks[:, layout.bool().to(dense.device)]


def to_dense(sparse, layout, block):
    blocks = sparse.new_zeros(len(sparse), *layout.shape, block, block)
    blocks[:, layout.bool().to(sparse.device)] = sparse
    return blocks.transpose(3, 4).flatten(4).flatten(2, 3)


@pytest.mark.parametrize("mode", ["sdd", "dsd", "dds"])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_products_and_both_gradients_with_every_transpose(cuda, dtype, mode):
    for (block, m, n, k), trans_a, trans_b in itertools.product(
        [(16, 128, 256, 192), (32, 96, 64, 32), (128, 256, 128, 384), (16, 48, 80, 32)],
        (False, True),
        (False, True),
    ):
        if m == 48:  # The extent that the layout does not give may be any.
            m, n, k = {"sdd": (m, n, 21), "dsd": (m, 77, k), "dds": (5, n, k)}[mode]
        shapes = [(m, n), (k, m) if trans_a else (m, k), (n, k) if trans_b else (k, n)]
        sparse = mode.index("s")
        layout = torch.randint(2, (2, *(side // block for side in shapes[sparse])))
        inputs = [torch.randn(3, 2, *shape, device=cuda, dtype=dtype) for shape in shapes[1:]]
        if sparse:
            inputs[sparse - 1] = to_sparse(inputs[sparse - 1], layout, block)

        def plain(*pair, how=(layout, block), at=sparse, flags=(trans_a, trans_b)):
            pair = [to_dense(x, *how) if at == index else x for index, x in enumerate(pair, 1)]
            a, b = (x.mT if flag else x for x, flag in zip(pair, flags, strict=True))
            return a @ b if at else to_sparse(a @ b, *how)

        assert_matches(ours.MatMul(layout, block, mode, trans_a, trans_b), plain, *inputs)


@pytest.mark.parametrize("mode", ["add", "mul"])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_softmax_with_every_mask_and_an_empty_row(cuda, dtype, mode):
    for block, length in ((16, 256), (32, 576)):
        layout = torch.randint(2, (4, length // block, length // block))
        layout[0, 1] = 0
        rpe, by_key, mask = (
            torch.randn(shape, device=cuda, dtype=dtype)
            for shape in ((2, 4, length, length), (2, length), (length, length))
        )
        if mode == "mul":
            by_key, mask = by_key.relu(), mask.relu()
            mask[7] = 0

        def plain(x, how=(layout, block), terms=(rpe, by_key[:, None, None], mask)):
            rpe, *masks = (term.to(x.dtype) for term in terms)
            masks = [
                m if mode == "add" else torch.zeros_like(m).masked_fill(m == 0, -math.inf)
                for m in masks
            ]
            scores = 0.4 * to_dense(x, *how) + rpe + masks[0] + masks[1]
            allowed = token_mask(*how, *scores.shape[2:]).to(cuda)
            return to_sparse(softmax(scores.masked_fill(~allowed, -math.inf)), *how)

        op = ours.Softmax(layout, block)
        arguments = (0.4, rpe, by_key, mask, mode, mode)
        x = torch.randn(2, int(layout.sum()), block, block, device=cuda, dtype=dtype)
        assert_matches(lambda x, op=op, rest=arguments: op(x, *rest), plain, x)


def test_the_three_steps_compile_whole_and_follow_autocast(cuda):
    layout = ours.FixedSparsityConfig(2).make_layout(128)
    scores, weigh = ours.MatMul(layout, 16, "sdd", trans_b=True), ours.Softmax(layout, 16)
    mix = ours.MatMul(layout, 16, "dsd")

    def model(q, k, v):
        with torch.autocast("cuda", torch.float16):
            return mix(weigh(scores(q, k), scale=0.125), v)

    inputs = [torch.randn(2, 2, 128, 64, device=cuda) for _ in range(3)]
    eager = with_gradients(model, inputs, inputs[0])
    assert eager[0].dtype == torch.float16
    torch.testing.assert_close(
        with_gradients(torch.compile(model, fullgraph=True), inputs, inputs[0]), eager
    )
    with pytest.raises(ValueError, match=r"a is \[2, 2, 64, 64\] .* layout of \[2, 8, 8\]"):
        scores(inputs[0][:, :, :64], inputs[1])
    with pytest.raises(ValueError, match=r"b is torch\.float16"):
        scores(inputs[0], inputs[1].half())


@pytest.mark.parametrize("length", [50, 256])
def test_self_attention_takes_the_corner_of_its_layout(cuda, length):
    module = ours.SparseSelfAttention(ours.BigBirdSparsityConfig(3), max_seq_length=256).to(cuda)
    inputs = [torch.randn(2, 3, length, 64, device=cuda, dtype=torch.float16) for _ in range(3)]
    by_key = torch.randn(2, 1, 1, length, device=cuda, dtype=torch.float16)
    mask = torch.ones(length, length, device=cuda).tril()
    allowed = token_mask(module.master_layout, 16, length, length) & mask.bool()

    def model(*qkv):
        return module(*qkv, key_padding_mask=by_key, attn_mask=mask)

    for function in (model, torch.compile(model, fullgraph=True)):
        assert_matches(function, lambda *qkv: attend(*qkv, by_key, allowed=allowed), *inputs)


def test_a_loaded_layout_replaces_the_drawn_one():
    first, second = (
        ours.SparseSelfAttention(ours.BigBirdSparsityConfig(2), max_seq_length=512)
        for _ in range(2)
    )
    assert not torch.equal(first._layout._blocks, second._layout._blocks)
    second.load_state_dict(first.state_dict())
    assert torch.equal(first._layout._blocks, copy.deepcopy(second)._layout._blocks)
    assert torch.equal(second.get_layout(64), first.master_layout[:, :4, :4])


def test_equal_layouts_are_one_and_a_replaced_one_stays_for_cuda_graphs():
    first, second = ours.SparseSelfAttention(), ours.SparseSelfAttention()
    second.load_state_dict(first.state_dict())
    assert first._layout is second._layout is copy.deepcopy(second)._layout
    old = weakref.ref(second._layout)
    for module in (first, second):
        module.load_state_dict({"master_layout": torch.ones_like(first.master_layout)})
    assert second.get_layout(2048).all()
    assert old() is not None


def test_many_layers_compile_whole_in_a_process_group(cuda, tmp_path):
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        q = torch.randn(1, 4, 64, 64, device=cuda, dtype=torch.float16)
        rpe = torch.randn(64, 64, device=cuda, dtype=torch.float16, requires_grad=True)
        drawn = ours.SparseSelfAttention(ours.BigBirdSparsityConfig(4))
        drawn(q, q, q)
        for layer in [drawn, *(ours.SparseSelfAttention() for _ in range(12))]:
            out = torch.compile(layer, fullgraph=True, backend="aot_eager")(q, q, q, rpe)
            assert torch.equal(out, layer(q, q, q, rpe))
            assert not out.requires_grad
    finally:
        torch.distributed.destroy_process_group()


def small_bert():
    from transformers import BertConfig, BertForMaskedLM

    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = BertConfig(vocab_size=100, intermediate_size=128, max_position_embeddings=32, **sizes)
    return BertForMaskedLM(config).eval()


def test_a_hugging_face_bert_gives_the_same_with_a_dense_config(cuda):
    model = Utils.extend_position_embedding(small_bert(), 96).to(cuda)
    ids = torch.randint(100, (2, 70), device=cuda)
    mask = (torch.arange(70, device=cuda) < torch.tensor([[70], [41]], device=cuda)).long()
    expected = model(ids, mask).logits
    Utils.replace_model_self_attention_with_sparse_self_attention(
        model, 96, ours.DenseSparsityConfig(2)
    )
    added, ids, mask, *_ = Utils.pad_to_block_size(16, ids, mask, None, None, None, 0, None)
    assert isinstance(model.bert.encoder.layer[1].attention.self, ours.BertSparseSelfAttention)
    torch.testing.assert_close(
        Utils.unpad_sequence_output(added, model(ids, mask).logits), expected
    )


def test_a_decoder_is_refused_and_left_as_it_is():
    model = small_bert()
    model.config.is_decoder = True
    with pytest.raises(ValueError, match="is a decoder"):
        Utils.replace_model_self_attention_with_sparse_self_attention(model, 96)
    assert model.config.max_position_embeddings == 32


def test_berts_layout_covers_every_position():
    sizes = {"hidden_size": 8, "num_attention_heads": 1, "max_position_embeddings": 3000}
    module = ours.BertSparseSelfAttention(types.SimpleNamespace(**sizes))
    assert module.sparse_self_attention.master_layout.shape == (1, 188, 188)


def test_the_helpers_tile_positions_and_pad_every_input():
    model = small_bert()
    table = model.bert.embeddings.position_embeddings.weight.clone()
    Utils.extend_position_embedding(model, 64)
    assert torch.equal(model.bert.embeddings.position_embeddings.weight, table.repeat(2, 1))

    embed, ones = model.bert.embeddings.word_embeddings, torch.ones(1, 3, dtype=torch.int64)
    added, *padded, embeds = Utils.pad_to_block_size(
        4, ones, ones, ones, ones, embed(ones), 7, embed
    )
    assert (added, [each[0, 3].item() for each in padded]) == (1, [7, 0, 0, 7])
    assert torch.equal(embeds[0, 3], embed.weight[7])
    tokenizer = Utils.update_tokenizer_model_max_length(types.SimpleNamespace(init_kwargs={}), 64)
    assert tokenizer.model_max_length == tokenizer.init_kwargs["model_max_length"] == 64


def random_arguments(name, draw):
    one_way = {"attention": draw.choice(["bidirectional", "unidirectional"])}
    per_head = {"different_layout_per_head": draw.random() < 0.5}
    band = {"num_sliding_window_blocks": draw.randint(1, 5)}
    horizontal = {"horizontal_global_attention": draw.random() < 0.3}
    starts = sorted(draw.sample(range(14), 2))
    ends = draw.choice([None, [start + draw.randint(1, 3) for start in starts]])
    if ends is None and draw.random() < 0.3:
        starts[1] = -1
    ranges = {"global_block_indices": starts, "global_block_end_indices": ends}
    fixed = {
        "num_local_blocks": draw.choice([2, 4, 6]),
        "num_global_blocks": draw.choice([1, 2]),
        "num_different_global_patterns": draw.choice([1, 1, 2, 3]),
    }
    windows = {"local_window_blocks": [draw.randint(1, 4) for _ in range(draw.randint(1, 3))]}
    drawn = {"num_random_blocks": draw.randint(0, 2)}
    return {
        "Dense": per_head,
        "Fixed": per_head | one_way | horizontal | fixed,
        "Variable": per_head | one_way | horizontal | ranges | windows | drawn,
        "BigBird": per_head | one_way | band | drawn | {"num_global_blocks": draw.randint(0, 2)},
        "BSLongformer": per_head | one_way | band | ranges,
        "LocalSlidingWindow": one_way | band,
    }[name]


@pytest.fixture
def theirs():
    module = pytest.importorskip("deepspeed.ops.sparse_attention.sparsity_config")
    if module.__name__.startswith("opforge."):
        pytest.skip("this DeepSpeed has no sparse attention of its own")
    return module


@pytest.mark.parametrize(
    "name", ["Dense", "Fixed", "Variable", "BigBird", "BSLongformer", "LocalSlidingWindow"]
)
def test_layouts_are_deepspeeds_under_the_same_seed(name, theirs):
    compared = 0
    for seed in range(150):
        draw = random.Random(seed)
        arguments, length = random_arguments(name, draw), 16 * draw.randint(1, 18)
        layouts = []
        for module in (theirs, ours):
            random.seed(seed)
            try:
                layouts.append(
                    getattr(module, f"{name}SparsityConfig")(3, **arguments).make_layout(length)
                )
            except ValueError as error:
                layouts.append(str(error))
        if isinstance(layouts[0], str):
            # DeepSpeed fails where it draws more blocks than a row has up to the diagonal.
            assert isinstance(layouts[1], str) or "Sample larger" in layouts[0], arguments
        else:
            assert torch.equal(*layouts), (arguments, length)
            compared += 1
    assert compared > 40


@pytest.mark.usefixtures("theirs")
@pytest.mark.filterwarnings("ignore:.* ignores it")
def test_a_json_section_means_what_it_does_to_deepspeed():
    from deepspeed.runtime.config import get_sparse_attention

    shared = {"block": 32, "num_local_blocks": 2, "attention": "unidirectional"}
    for mode in ("dense", "fixed", "variable", "bigbird", "bslongformer"):
        section = {"mode": mode, **shared}
        parsed = get_sparse_attention({"sparse_attention": section})
        config = ours.config_from_json(section, num_heads=2)
        assert type(config).__name__.lower().startswith(parsed.pop("mode"))
        assert vars(config) == vars(type(config)(2, **parsed))
    with pytest.raises(ValueError, match="has no key 'blocks'"):
        ours.config_from_json({"blocks": 16}, 2)


@pytest.mark.parametrize(
    ("mode", "key", "least"),
    [
        ("dense", "block", 1),
        ("fixed", "num_local_blocks", 1),
        ("fixed", "num_global_blocks", 1),
        ("fixed", "num_different_global_patterns", 1),
        ("variable", "num_random_blocks", 0),
        ("bigbird", "num_random_blocks", 0),
        ("bigbird", "num_global_blocks", 0),
        ("bigbird", "num_sliding_window_blocks", 0),
        ("bslongformer", "num_sliding_window_blocks", 0),
    ],
)
def test_a_wrong_count_is_refused_by_name(mode, key, least):
    assert ours.config_from_json({"mode": mode, key: least}, 2).make_layout(64).any()
    for value in (least - 1, -4, 2.5, "4", None, True, [1]):
        with pytest.raises(ValueError, match=re.escape(f"{key} is {value!r}")):
            ours.config_from_json({"mode": mode, key: value}, 2)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("local_window_blocks", 4),
        ("local_window_blocks", []),
        ("local_window_blocks", [2, -1]),
        ("global_block_indices", "0"),
        ("global_block_indices", [0.5]),
        ("global_block_end_indices", ["1"]),
    ],
)
def test_a_wrong_list_is_refused_by_name(key, value):
    with pytest.raises(ValueError, match=key):
        ours.config_from_json({"mode": "variable", key: value}, 2)


def test_the_classes_check_their_counts_too():
    with pytest.raises(ValueError, match="num_heads is 0"):
        ours.DenseSparsityConfig(0)
    with pytest.raises(ValueError, match="num_sliding_window_blocks is -3"):
        ours.LocalSlidingWindowSparsityConfig(2, num_sliding_window_blocks=-3)
    with pytest.raises(ValueError, match="the length is -16"):
        ours.DenseSparsityConfig(1).make_layout(-16)


@pytest.mark.parametrize("key", ["different_layout_per_head", "horizontal_global_attention"])
def test_a_string_for_a_switch_is_true_with_a_warning(key):
    with pytest.warns(UserWarning, match=f"{key} is the string 'false', which counts as true"):
        assert getattr(ours.config_from_json({key: "false"}, 2), key) is True


@pytest.mark.parametrize("mode", ["dense", "bigbird", "bslongformer"])
def test_a_dropped_setting_gives_a_warning(mode):
    with pytest.warns(
        UserWarning, match=f"attention is 'unidirectional', and mode '{mode}' ignores"
    ):
        config = ours.config_from_json({"mode": mode, "attention": "unidirectional"}, 2)
    assert config.make_layout(64).triu(1).any()
    with pytest.warns(UserWarning, match="num_local_blocks is 8"):
        ours.config_from_json({"mode": mode, "num_local_blocks": 8}, 2)


@pytest.mark.filterwarnings("error")
def test_the_defaults_of_other_modes_give_no_warning():
    section = {"num_random_blocks": 0, "local_window_blocks": [4], "global_block_end_indices": None}
    config = ours.config_from_json(section | {"attention": "unidirectional"}, 2)
    assert not config.make_layout(128).triu(1).any()


@pytest.mark.parametrize(
    "order",
    ["opforge.deepspeed.patch(); import deepspeed", "import deepspeed; opforge.deepspeed.patch()"],
)
def test_patch_supplies_the_classes(order):
    script = f"""import opforge; {order}
from deepspeed.ops.sparse_attention import BertSparseSelfAttention, SparseSelfAttention
from deepspeed.ops.sparse_attention import FixedSparsityConfig
from deepspeed.ops.sparse_attention.matmul import MatMul
from deepspeed.ops.sparse_attention.softmax import Softmax
from deepspeed.ops.sparse_attention.sparsity_config import BigBirdSparsityConfig
from deepspeed.ops.op_builder import SparseAttnBuilder
SparseSelfAttention(FixedSparsityConfig(2))
deepspeed.ops.sparse_attention.SparseSelfAttention(BigBirdSparsityConfig(2))
assert "sparse_attn" in deepspeed.ops.__compatible_ops__
classes = (BertSparseSelfAttention, SparseSelfAttention, MatMul, Softmax)
print({{each.__module__.split(".")[0] for each in classes}})"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith(
        "{'opforge'}\n"
    )
