"""opforge.custom_op. On the CPU, PyTorch's own ops stand in for the launches."""

import inspect
import re

import opforge
import pytest
import torch
from opforge._custom import launches

SOURCE = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>

template <typename T>
__global__ void affine(T* y, float* sums, const T* x, const T* weight, const float* bias,
                       float factor, int width) {
  for (int at = threadIdx.x; at < width; at += blockDim.x) {
    const double value = double(x[blockIdx.x * width + at]);
    y[blockIdx.x * width + at] = T(value * double(weight[at]) * factor + (bias ? bias[at] : 0));
    atomicAdd(sums + at, 1);
  }
}

template <typename T, bool Negate>
__global__ void add_to(T* total, T const* __restrict__ x, T step, long long count) {
  for (int at = threadIdx.x; at < count; at += blockDim.x) {
    total[at] += (Negate ? -step : step) * x[at];
  }
}

__global__ void pair_sums(float* partial, const float* x, int half) {
  if (threadIdx.x < half) partial[threadIdx.x] = x[2 * threadIdx.x] + x[2 * threadIdx.x + 1];
}

__global__ void first(float* y, const float* partial, int k) {
  if (threadIdx.x < k) y[threadIdx.x] = partial[threadIdx.x];
}

__global__ void split(float* grad_x, float* grad_weight, const float grad_y[], int width) {
  if (threadIdx.x < width) {
    grad_x[threadIdx.x] = 2 * grad_y[threadIdx.x];
    grad_weight[threadIdx.x] = 3 * grad_y[threadIdx.x];
  }
}
"""
AFFINE = """x[rows... width], weight[width], bias?[width] = None, factor=2.0
            -> y[rows... width], sums[width] = 0"""
ONE_BLOCK = {"grid": 1, "block": 64}
module = opforge.compile(SOURCE)


def affine_formula(x, weight, bias=None, factor=2.0):
    return (x.double() * weight * factor + (0 if bias is None else bias)).to(x.dtype)


def on_cpu(step, v):
    name = step._kernel._chooser.name
    with torch.no_grad():
        if name == "affine":
            v["y"].copy_(affine_formula(v["x"], v["weight"], v["bias"], v["factor"]))
            v["sums"].add_(v["rows"])
        elif name == "add_to":
            v["total"].add_(v["x"], alpha=-v["step"] if v["Negate"] else v["step"])
        elif name == "split":
            v["grad_x"].copy_(2 * v["grad_y"])
            v["grad_weight"].copy_(3 * v["grad_y"])
        elif name == "pair_sums":
            v["partial"].copy_(v["x"].view(v["half"], 2).sum(1))
        else:
            v["y"].copy_(v["partial"][: v["k"]])


@pytest.fixture
def place(device, monkeypatch):
    if device == "cpu":
        monkeypatch.setattr(launches.Step, "launch", on_cpu)
        monkeypatch.setattr(launches, "_require_cuda", lambda *_: None)
    torch.compiler.reset()
    return device


def affine_gradients(grad_y, x, weight, bias, factor):
    flat = grad_y.reshape(-1, grad_y.shape[-1])
    by_weight = (flat * x.reshape(flat.shape)).sum(0) * factor
    return grad_y * weight * factor, by_weight, None if bias is None else flat.sum(0).float()


def define_affine(**options):
    options = {"backward": affine_gradients, "grid": lambda rows: rows, "block": 64} | options
    return opforge.custom_op("tests::affine", AFFINE, module.affine, **options)


def define_add_to():
    signature = "total[count...], x[count...], step=1, Negate=False"
    return opforge.custom_op("tests::add_to", signature, module.add_to, **ONE_BLOCK)


def inputs(place, *shape, dtype=torch.float32):
    made = (torch.randn(shape).to(dtype), torch.randn(shape[-1]).to(dtype), torch.randn(shape[-1]))
    return [each.to(place).requires_grad_() for each in made]


def compiled(function, place, **options):
    backend = "inductor" if place == "cuda" else "aot_eager"
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def assert_agrees_with_gradients(function, arguments):
    y, expected = function(*arguments), affine_formula(*arguments)
    torch.testing.assert_close(y, expected)
    incoming = torch.randn_like(y)
    torch.testing.assert_close(
        torch.autograd.grad(y, arguments, incoming),
        torch.autograd.grad(expected, arguments, incoming),
    )


def test_the_schema_follows_the_signature_and_the_kernels_types():
    assert str(inspect.signature(define_affine())) == "(x, weight, bias=None, factor=2.0)"
    assert str(torch.ops.tests.affine.default._schema) == (
        "tests::affine(Tensor x, Tensor weight, Tensor? bias=None, float factor=2.) "
        "-> (Tensor, Tensor)"
    )
    define_add_to()
    assert str(torch.ops.tests.add_to.default._schema) == (
        "tests::add_to(Tensor(a0!) total, Tensor x, Scalar step=1, bool Negate=False) -> ()"
    )


@pytest.mark.parametrize("shape", [(100,), (3, 100), (2, 3, 70)])
def test_results_are_allocated_and_have_gradients(place, shape):
    affine = define_affine()
    arguments = inputs(place, *shape)
    assert_agrees_with_gradients(lambda *given: affine(*given)[0], arguments)
    y, sums = affine(weight=arguments[1], x=arguments[0], factor=3)
    torch.testing.assert_close(y, affine_formula(*arguments[:2], factor=3))
    assert sums.tolist() == [y.numel() // shape[-1]] * shape[-1]
    assert not sums.requires_grad


def test_a_backward_of_pytorchs_ops_has_gradients_itself(place):
    affine = define_affine()
    arguments = inputs(place, 2, 5, dtype=torch.float64)[:2]
    assert torch.autograd.gradgradcheck(lambda *given: affine(*given)[0], arguments)


def test_views_are_copied_and_an_empty_call_launches_nothing(place):
    affine = define_affine()
    x, weight, _ = inputs(place, 9, 9)
    assert_agrees_with_gradients(lambda *given: affine(*given)[0], [x.T[1:, 1:], weight[1:]])
    y, sums = affine(x[:0], weight)
    assert (y.shape, sums.tolist()) == ((0, 9), [0] * 9)
    assert affine(x[:, :0], weight[:0])[0].shape == (9, 0)


def test_a_non_const_pointer_is_changed_in_place(place):
    add_to = define_add_to()
    total, x = torch.zeros(4, 6, device=place), torch.ones(4, 3, device=place)
    version = total._version
    assert add_to(total[:, ::2], x, 3) is None
    assert total._version > version
    compiled(lambda: add_to(total, torch.ones_like(total), Negate=True), place)()
    assert total.tolist() == [[2, -1] * 3] * 4
    with pytest.raises(RuntimeError, match="changes 'total' in place, so it has no gradient"):
        add_to(total[:, :3], x.requires_grad_())


def test_kernels_run_in_order_with_workspaces_and_sizes(place):
    op = opforge.custom_op(
        "tests::first_pairs",
        "x[count], k -> y[k]; partial[half]",
        *(module.pair_sums, module.first),
        sizes={"half": lambda count: count // 2},
        **ONE_BLOCK,
    )
    x = torch.arange(10.0, device=place)
    assert op(x, 3).tolist() == [1, 5, 9]
    assert compiled(op, place, dynamic=True)(x, 2).tolist() == [1, 5]
    torch.library.opcheck(torch.ops.tests.first_pairs.default, (x, 4))
    with pytest.raises(RuntimeError, match="tests::first_pairs has no gradient"):
        op(x.requires_grad_(), 3).sum().backward()


def test_opcheck_passes(place):
    define_affine(), define_add_to()
    arguments = inputs(place, 2, 3, 40)
    for given in (arguments, arguments[:2], [*arguments, 0.5]):
        torch.library.opcheck(torch.ops.tests.affine.default, tuple(given))
    torch.library.opcheck(torch.ops.tests.add_to.default, (*torch.randn(2, 5, device=place),))


def test_one_compiled_graph_serves_every_size(place):
    affine = define_affine()
    function = compiled(lambda *given: affine(*given)[0] + 0, place, dynamic=True)
    assert_agrees_with_gradients(function, inputs(place, 2, 3, 40))
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_agrees_with_gradients(function, inputs(place, 5, 7, 24))


@pytest.mark.parametrize(
    ("policy", "dtype"),
    [("promote", torch.float32), ("lower", torch.bfloat16), ("float32", torch.float32)],
)
def test_autocast_gives_the_kernel_one_type(cuda, policy, dtype):
    torch.compiler.reset()
    affine = define_affine(autocast=policy)
    x, weight, bias = inputs(cuda, 3, 40)
    given = (x.bfloat16(), weight.bfloat16() if policy == "float32" else weight, bias.half())
    expected = affine_formula(given[0].to(dtype), given[1].to(dtype), given[2].float())
    for function in (affine, torch.ops.tests.affine, compiled(affine, cuda)):
        with torch.autocast("cuda", dtype=torch.bfloat16):
            y, _ = function(*given)
        torch.testing.assert_close(y, expected)
        assert torch.autograd.grad(y.sum(), weight, retain_graph=True)[0].dtype == torch.float32


def test_a_tuned_op_runs_in_cuda_graphs(cuda):
    torch.compiler.reset()
    tuned = opforge.autotune(
        module.affine, {"block": [32, 128]}, grid=lambda x, width: x.numel() // width, key="width"
    )
    affine = opforge.custom_op("tests::affine", AFFINE, tuned, backward=affine_gradients)
    function = torch.compile(
        lambda *given: affine(*given)[0], mode="reduce-overhead", fullgraph=True
    )
    for _ in range(4):
        assert_agrees_with_gradients(function, inputs(cuda, 6, 200))
    x, weight, _ = (each.detach() for each in inputs(cuda, 6, 300))
    assert affine(x[:0], weight)[1].tolist() == [0] * 300
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y, sums = affine(x, weight)
    for _ in range(2):
        x.normal_()
        graph.replay()
    torch.testing.assert_close(y, affine_formula(x, weight))
    assert sums.tolist() == [6] * 300


def test_compiled_code_does_not_outlive_an_edit_of_the_backward(place):
    x, weight, _ = inputs(place, 2, 3)
    function = compiled(lambda: affine(x, weight.detach())[0], place)
    for factor in (2, 3):
        affine = define_affine(backward=lambda grad_y, k=factor: (k * grad_y, None, None))
        assert torch.autograd.grad(function().sum(), x)[0].unique().tolist() == [factor]


def test_a_second_derivative_that_would_miss_a_result_is_refused(place):
    affine = define_affine(backward=lambda grad_y, sums: (grad_y * sums, None, None))
    x, weight, _ = inputs(place, 2, 3)
    with pytest.raises(RuntimeError, match="reads 'sums', and does not take grad_sums"):
        torch.autograd.grad(affine(x, weight)[0].sum(), x, create_graph=True)


def test_the_results_of_a_backward_op_are_matched_by_name(place):
    backward = opforge.custom_op(
        "tests::split",
        "grad_y[width] -> grad_weight[width], grad_x[width]",
        module.split,
        **ONE_BLOCK,
    )
    x, weight, _ = inputs(place, 4)
    define_affine(backward=backward)(x, weight)[0].sum().backward()
    assert (x.grad.tolist(), weight.grad.tolist()) == ([2] * 4, [3] * 4)


def test_sizes_may_depend_on_data(place):
    affine = define_affine()
    x = torch.randn(40, device=place)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        y = compiled(lambda x, z: affine(x[x > 0], z[z > 0])[0], place)(x, 2 * x)
    torch.testing.assert_close(y, 4 * x[x > 0] ** 2)


def test_a_template_argument_that_is_given_decides_the_dtypes():
    kernel = module.affine[torch.half]
    opforge.custom_op(
        "tests::halves", AFFINE.replace("x[", "x: bfloat16["), kernel, grid=1, block=1
    )
    x = torch.empty(2, 3, device="meta")
    assert torch.ops.tests.halves(x.bfloat16(), x[0])[0].dtype == torch.half
    with pytest.raises(TypeError, match=r"x is torch\.float32, and must be torch\.bfloat16"):
        torch.ops.tests.halves(x, x[0])


def test_a_wrong_call_names_the_argument():
    affine = define_affine()
    x = torch.ones(2, 3)
    with pytest.raises(
        ValueError,
        match=re.escape("weight is [4], and must be [width], where width is 3 because x is [2, 3]"),
    ):
        affine(x, torch.ones(4))
    with pytest.raises(ValueError, match=re.escape("x is [], and must be [rows..., width]")):
        affine(x[0, 0], x[0])
    with pytest.raises(ValueError, match=re.escape("where count is [2, 3] because total is")):
        define_add_to()(x, x.T)
    with pytest.raises(TypeError, match="weight must be a tensor, not NoneType"):
        affine(x, None)
    with pytest.raises(ValueError, match="x is on cpu, and must be on a CUDA device"):
        affine(x, x[0])


def test_a_backward_must_return_a_gradient_for_each_tensor(place):
    y, _ = define_affine(backward=lambda grad_y: grad_y)(*inputs(place, 2, 3))
    with pytest.raises(TypeError, match=r"a gradient or None for each of \(x, weight, bias\)"):
        y.sum().backward()


@pytest.mark.parametrize(
    ("signature", "options", "message"),
    [
        ("partial[n], k -> y[k", {}, "cannot read 'y[k'"),
        ("partial[n], k -> y[k+1]", {}, "'k+1' is no size"),
        ("partial[n], k -> y", {}, "write 'y' with its shape"),
        ("partial[n], k -> y[m]", {}, "no required argument gives the size 'm'"),
        ("partial[k] -> y[k...]", {}, "no required argument has 'k...'"),
        ("partial[a... k...] -> y[k]", {}, "has ... twice"),
        ("partial[n] -> y[n]", {}, "nothing gives first its int k"),
        ("y[k] -> partial[k]", {}, "no kernel has a non-const pointer 'partial'"),
        ("partial[n], k[n] -> y[n]", {}, "'k' is declared as a tensor"),
        ("partial[k], partial -> y[k]", {}, "has a name twice"),
        ("partial[k] -> y: flaot[k]", {}, "'flaot' is no dtype"),
        ("k=1, partial[n] -> y[n]", {}, "non-default argument follows default"),
        ("partial[n], k=1.5 -> y[n]", {}, "the default of 'k'"),
        ("partial[n], k, typo -> y[n]", {}, "nothing uses 'typo'"),
        ("partial[k]; y[k]", {}, "it has no result, and changes no argument"),
        ("y[k], partial[k]", {"backward": lambda: 0}, "since it changes 'y' in place"),
        ("partial[k] -> y[k]", {"backward": lambda dy: dy}, "backward asks for 'dy'"),
        ("partial[k] -> y[k]", {"backward": lambda y: y}, "such as grad_y"),
        ("partial[k] -> y[k]", {"grid": None}, "needs grid and block"),
        ("partial[k] -> y[k]", {"autocast": "half"}, "autocast must be one of"),
    ],
)
def test_a_wrong_definition_is_named_and_registers_nothing(signature, options, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        opforge.custom_op("tests::wrong", signature, module.first, **ONE_BLOCK | options)
    assert not hasattr(torch.ops.tests, "wrong")
