"""The norms, rotary embedding and gated activations."""

import functools
import os
from pathlib import Path

import llm_ops_reference as reference
import opforge
import pytest
import torch
from numerics import DTYPES

any_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def randn(*shape, dtype=torch.bfloat16, device="cuda"):
    return torch.randn(shape, device=device).to(dtype)


def norms(kind, offset=0.0):
    def ours(x, weight, bias, residual):
        if kind == "rms":
            return opforge.rms_norm(x, weight, eps=1e-5, residual=residual, weight_offset=offset)
        return opforge.layer_norm(x, weight, bias, residual=residual)

    return ours, lambda *given: reference.normalize(*given, kind == "layer", 1e-5, offset)


@any_dtype
@pytest.mark.parametrize("kind", ["rms", "layer"])
def test_a_norm_takes_any_shape(cuda, kind, dtype):
    shapes = [(3, 700, 5, 64), (1, 8), (9, 3), (300, 100), (999, 576), (700, 2560), (401, 8200)]
    for *rows, width in [*shapes, (300, 16384), (150, 16385), (140, 40000), (0, 64)]:
        x, residual = randn(2, *rows, width, dtype=dtype)
        weight, bias = randn(2, width, dtype=dtype)
        for added in (None, residual):
            reference.assert_as_close(
                *norms(kind), [x, weight, bias if kind == "layer" else None, added]
            )


@pytest.mark.parametrize("kind", ["rms", "layer"])
def test_a_norm_of_many_rows_takes_every_size_of_team(cuda, kind):
    """Each block takes several turns, and its last is not full."""
    for width in (16, 48, 136, 192, 264, 576, 1040, 3080, 4104, 12288, 16384):
        x, residual = randn(2, 2**24 // width + 1, width)
        weight, bias = randn(2, width)
        for added in (None, residual):
            given = [x, weight, bias if kind == "layer" else None, added]
            reference.assert_as_close(*norms(kind), given)


def test_a_norms_weights_may_be_fp32_or_missing_or_offset(cuda):
    x, (weight, bias) = randn(50, 264), randn(2, 264, dtype=torch.float32)
    for given in ([x, weight, bias, None], [x, None, bias, None], [x, None, None, x.flip(0)]):
        reference.assert_as_close(*norms("layer"), given)
    reference.assert_as_close(*norms("rms", 1.0), [x.t().contiguous().t(), weight, None, None])
    reference.assert_as_close(*norms("rms"), [x, weight, None, x.flip(0).float()])


def test_a_large_mean_does_not_spoil_layer_norm(cuda):
    x = randn(64, 4096, dtype=torch.float32) + 1000
    exact = torch.nn.functional.layer_norm(x.double(), (4096,))
    assert (opforge.layer_norm(x) - exact).abs().max() < 1e-3


@any_dtype
@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_takes_every_kind_of_table(cuda, interleaved, dtype):
    cases = [
        (64, 64, 64),
        (128, 128, 64),
        (96, 32, 32),
        (80, 20, 10),
        (7, 6, 6),
        (4200, 4160, 4160),
    ]
    for case, (size, rotated, columns) in enumerate(cases):
        qkv = randn(2, 37, 7, size, dtype=dtype).transpose(1, 2)
        table_dtype = torch.float32 if case % 2 else dtype
        cos, sin = randn(2, *[(2,), (1,), ()][case % 3], 37, columns, dtype=table_dtype)
        ours = functools.partial(
            opforge.rotary, cos=cos, sin=sin, interleaved=interleaved, rotary_dim=rotated
        )

        def plain(*given, settings=(cos, sin, rotated, interleaved)):
            return [
                reference.rotate_one(x.transpose(1, 2), *settings).transpose(1, 2) for x in given
            ]

        reference.assert_as_close(ours, plain, [qkv[:, :4], qkv[:, 4:6]])
        assert torch.equal(ours(qkv[:, :4], None)[0], ours(qkv[:, :4], qkv[:, 4:])[0])


@any_dtype
@pytest.mark.parametrize("activation", range(3))
def test_a_gated_activation_takes_two_tensors_or_one(cuda, activation, dtype):
    ours = [opforge.swiglu, opforge.geglu, functools.partial(opforge.geglu, approximate="tanh")]
    for shape in [(3, 50, 1376), (100, 37), (8,), (0, 16)]:
        both = 3 * randn(*shape[:-1], 2 * shape[-1], dtype=dtype)
        for given in (
            [both, None],
            both.chunk(2, -1),
            [each.clone() for each in both.chunk(2, -1)],
        ):
            plain = functools.partial(reference.activate, activation=activation)
            reference.assert_as_close(ours[activation], plain, given)


def test_a_huge_gate_gives_no_nan(cuda):
    gate = torch.tensor([-6e4, -200, 0, 200, 6e4], device=cuda, requires_grad=True)
    for function in (opforge.swiglu, functools.partial(opforge.geglu, approximate="tanh")):
        out = function(gate, torch.ones_like(gate))
        assert out.tolist() == [0, 0, 0, 200, 6e4]
        assert torch.autograd.grad(out.sum(), gate)[0].tolist() == [0, 0, 0.5, 1, 1]


def block(x, weight, table):
    y, total = opforge.rms_norm(x, weight, residual=x * 2)
    q, k = opforge.rotary(y[:, None], total[:, None], table, table * 0.5)
    hidden = opforge.layer_norm(opforge.swiglu(q[:, 0], k[:, 0]), weight, weight)
    labels = torch.arange(x.shape[1], device=x.device).expand(x.shape[:2]) % 8
    return opforge.linear_cross_entropy(hidden, x[0, :8], labels)


def inputs_of(length, width=64, device="cuda"):
    x, weight = randn(2, length, width, device=device), randn(width, device=device)
    return x.requires_grad_(), weight.requires_grad_(), randn(length, 32, device=device)


def gradients_of(function, inputs):
    loss = function(*inputs)
    return loss, *torch.autograd.grad(loss, inputs[:2])


def test_a_new_shape_compiles_nothing(cuda):
    def stored():
        return set(Path(os.environ["OPFORGE_CACHE_DIR"]).rglob("blobs/**/*"))

    gradients_of(block, inputs_of(16))
    before = stored()
    for length, width in [(999, 35), (17, 20000)]:
        gradients_of(block, inputs_of(length, width))
    assert before
    assert stored() == before


def test_one_compiled_graph_serves_every_length(cuda):
    compiled = torch.compile(block, fullgraph=True, dynamic=True, backend="aot_eager")
    for length in (20, 333):
        inputs = inputs_of(length)
        with torch._dynamo.config.patch(error_on_recompile=length != 20):
            torch.testing.assert_close(gradients_of(compiled, inputs), gradients_of(block, inputs))


def test_both_passes_are_traced_with_no_gpu():
    from torch.fx.experimental.proxy_tensor import make_fx

    def step(*inputs):
        return gradients_of(block, inputs)

    graph = make_fx(step, tracing_mode="symbolic")(*inputs_of(20, device="meta"))
    called = [str(node.target) for node in graph.graph.nodes]
    assert sum(name.startswith("opforge.") for name in called) == 9


def test_both_passes_replay_in_a_cuda_graph_bit_for_bit(cuda):
    inputs = inputs_of(300)
    gradients_of(block, inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = gradients_of(block, inputs)
    inputs[0].detach().normal_()
    graph.replay()
    torch.testing.assert_close(captured, gradients_of(block, inputs), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda x: opforge.rms_norm(x, x[0, 0, 0, :5]),
            ValueError,
            r"weight is \[5\], and must be \[16\]",
        ),
        (lambda x: opforge.rms_norm(x, residual=x[0]), ValueError, "residual is"),
        (lambda x: opforge.rms_norm(x, eps=-1), ValueError, "epsilon is -1"),
        (lambda x: opforge.rms_norm(x.sum()), ValueError, "no axis"),
        (lambda x: opforge.layer_norm(x.double()), TypeError, "x is torch.float64"),
        (lambda x: opforge.layer_norm(x.cpu()), ValueError, "must be on a CUDA device"),
        (lambda x: opforge.swiglu(x[..., :5]), ValueError, "even number"),
        (lambda x: opforge.swiglu(x, x.flatten(0, 1)), ValueError, "up is"),
        (lambda x: opforge.geglu(x, approximate="erf"), ValueError, "approximate is 'erf'"),
        (
            lambda x: opforge.rotary(x, x, x[0, 0, :, :5], x[0, 0, :, :5]),
            ValueError,
            "must be even",
        ),
        (lambda x: opforge.rotary(x, x, x[0], x[0]), ValueError, "tables for 3 sequences"),
        (lambda x: opforge.rotary(x, x, x[0, 0], x[0, 0], rotary_dim=4), ValueError, "16 columns"),
        (lambda x: opforge.rotary(x, x, *[x[0, 0].requires_grad_()] * 2), ValueError, "detached"),
    ],
)
def test_bad_input_is_refused_by_name(cuda, call, error, message):
    with pytest.raises(error, match=message):
        call(randn(2, 3, 4, 16))
