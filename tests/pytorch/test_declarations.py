"""What Python derives from the ops' declarations. Tensors of the meta device need no GPU."""

import ast
import copy
import gc
import subprocess
import sys
from pathlib import Path

import opforge
import pytest
import torch
from opforge import _native
from opforge.ops import transformer
from opforge.ops.quantizer import quantizer_op


def meta(*shape, dtype=torch.float16):
    return torch.empty(shape, dtype=dtype, device="meta")


def compiled_with_graphs(function, **options):
    graphs = []

    def keep(graph, _inputs):
        graphs.append(graph)
        return graph

    return torch.compile(function, fullgraph=True, backend=keep, **options), graphs


def test_a_schema_follows_the_declaration():
    assert _native.schema_of("fake_quantize") == (
        "fake_quantize(Tensor(a!) input, int groups, int bits, bool asymmetric, Tensor? seed) -> ()"
    )
    with pytest.raises(ValueError, match="a graph cannot hold queue of new_io_queue"):
        _native.schema_of("new_io_queue")
    with pytest.raises(ValueError, match="no op declares a function sort"):
        _native.schema_of("sort")


def test_the_stub_follows_the_declaration():
    stub = ast.parse(Path(_native.__file__).with_name("_native.pyi").read_text())
    (function,) = (each for each in stub.body if getattr(each, "name", "") == "quantize")
    assert ast.unparse(function.args) == (
        "input: torch.Tensor, groups: int, bits: int, quant_type: int, /"
    )
    assert ast.unparse(function.returns) == "tuple[torch.Tensor, torch.Tensor]"


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((meta(8), 1, 8), TypeError, "quantize takes 4 arguments, and was given 3"),
        (([1.0], 1, 8, 0), TypeError, "input must be a tensor, not list"),
        ((meta(8), 1.5, 8, 0), TypeError, "groups must be an integer, not float"),
        ((meta(8), -1, 8, 0), ValueError, "groups is -1, and must be at least 0"),
        ((meta(8), 2**70, 8, 0), ValueError, "must be at most 2147483647"),
        ((meta(8), 1, 8, 0), ValueError, "input is on meta, and must be on a CUDA device"),
        ((torch.ones(8).double(), 1, 8, 0), TypeError, "input is torch.float64, and must be"),
    ],
)
def test_a_wrong_argument_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        _native.quantize(*arguments)


def test_a_handle_of_another_kind_is_refused():
    with pytest.raises(TypeError, match="transfer must be a handle of its own kind"):
        _native.wait_for_transfer(opforge.Layout([[1]], 16)._handle)


def test_the_quantizer_compiles_whole():
    def round_trip(values):
        quantizer_op.ds_quantize_fp16(values, 4, 8)
        codes, params = quantizer_op.quantize(values, 4, 4, quantizer_op.Asymmetric)
        return codes, params, quantizer_op.dequantize_fp32(codes, params, 4, 4, 1)

    results = torch.compile(round_trip, fullgraph=True, backend="aot_eager")(meta(4, 64))
    assert [(each.dtype, *each.shape) for each in results] == [
        (torch.int8, 4, 32),
        (torch.float32, 4, 2),
        (torch.float32, 4, 64),
    ]


def test_one_graph_serves_every_batch_and_length():
    config = transformer.DeepSpeedTransformerConfig(hidden_size=16, heads=2, initializer_range=1)
    layer = transformer.DeepSpeedTransformerLayer(config).to("meta", torch.float16)

    def model(x):
        heads = layer(x)[:, None]
        return opforge.attention(heads, heads, heads)

    compiled, graphs = compiled_with_graphs(model)
    for batch, length in ((2, 100), (3, 700)):
        x = meta(batch, length, 16)
        torch._dynamo.mark_dynamic(x, [0, 1])
        assert compiled(x).shape == (batch, 1, length, 16)
    assert len(graphs) == 1


def test_a_layout_has_the_same_key_in_every_process():
    script = "import opforge; opforge.Layout([[1]], 16); print(opforge.Layout([[1, 0]], 32)._key)"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.strip() == opforge.Layout(torch.tensor([[[True, False]]]), 32)._key


def test_layouts_that_differ_have_different_keys():
    layouts = [
        ([[1, 0]], 32),
        ([[0, 1]], 32),
        ([[1, 0]], 16),
        ([[1], [0]], 32),
        ([[[1]], [[0]]], 32),
    ]
    assert len({opforge.Layout(*each)._key for each in layouts}) == len(layouts)


def test_equal_layouts_share_a_graph_and_others_do_not():
    compiled, graphs = compiled_with_graphs(lambda x, layout: opforge.attention(x, x, x, layout))
    counts = []
    for blocks in (torch.ones(2, 2), torch.ones(2, 2), torch.eye(2)):
        compiled(meta(1, 1, 32, 8), opforge.Layout(blocks, 16))
        counts.append(len(graphs))
    assert counts == [1, 1, 2]


def test_a_key_serves_while_any_equal_layout_lives():
    first = opforge.Layout(torch.ones(3, 5), 128)
    key, second = first._key, copy.copy(first)
    del first
    assert isinstance(_native.hold_layout(key), _native.Handle)
    del second
    gc.collect()
    with pytest.raises(RuntimeError, match="Layout is gone"):
        _native.hold_layout(key)
