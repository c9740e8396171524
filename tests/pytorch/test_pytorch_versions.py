"""What differs from one PyTorch to the next. These are quick, and most need no GPU.

tools/versions runs them with the oldest PyTorch too.
"""

import functools
import importlib
import pkgutil

import opforge
import pytest
import torch
from opforge._attention import common, fused
from opforge.ops import flash_attn, sparse_attention, transformer
from opforge.ops.adagrad import DeepSpeedCPUAdagrad
from opforge.ops.adam import DeepSpeedCPUAdam
from opforge.ops.transformer import _function
from torch.fx.experimental.proxy_tensor import make_fx


def test_every_module_can_be_imported():
    names = {module.name for module in pkgutil.walk_packages(opforge.__path__, "opforge.")}
    assert "opforge.ops.transformer._function" in names
    for name in sorted(names):
        # Those need transformers.
        if not name.startswith(("opforge.ops.transformer._bert_swap", "opforge.transformers")):
            importlib.import_module(name)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(DeepSpeedCPUAdam, torch.optim.AdamW), (DeepSpeedCPUAdagrad, torch.optim.Adagrad)],
)
def test_a_model_trains_as_with_pytorchs_optimizer(ours, theirs):
    weights = []
    for kind in (ours, theirs):
        torch.manual_seed(0)
        model = torch.nn.Linear(20, 3)
        optimizer = kind(model.parameters(), lr=0.1, weight_decay=0)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2)
        for x in torch.randn(4, 5, 20):
            model(x).square().sum().backward()
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            optimizer.load_state_dict(optimizer.state_dict())
        weights.append(list(model.parameters()))
    torch.testing.assert_close(*weights)


def attention_on(device):
    layout = opforge.Layout(torch.ones(2, 2), 16)
    options = {"causal": True, "dropout": 0.1}
    return lambda x, mask: opforge.attention(
        x, x, x, layout, key_padding_mask=mask[:2], mask=mask, bias=mask, **options
    )


def packed_attention_on(device):
    starts = torch.tensor([0, 9, 64], dtype=torch.int32, device=device)

    def attend(x, mask):
        packed = x.transpose(0, 1).flatten(1, 2)[None]
        out, lse = opforge.attention(
            *(packed, packed[:, :1], packed[:, 1:]),
            **{"cu_seqlens": starts, "window": (5, None), "sinks": mask[0, :2], "return_lse": True},
        )
        return (out * lse[..., None]).view(x.shape)

    return attend


def self_attention_on(device):
    module = sparse_attention.SparseSelfAttention(sparse_attention.FixedSparsityConfig(2))
    return lambda x, mask: module(x, x, x, rpe=mask, key_padding_mask=mask[:2])


def three_steps_on(device):
    blocks = torch.ones(2, 2, 2)
    scores = sparse_attention.MatMul(blocks, 16, "sdd", trans_b=True)
    weigh = sparse_attention.Softmax(blocks, 16)
    mix = sparse_attention.MatMul(blocks, 16, "dsd")
    return lambda x, mask: mix(weigh(scores(x, x), 0.5, mask, mask[:2], mask), x)


def layer_on(device):
    config = transformer.DeepSpeedTransformerConfig(
        hidden_size=16, heads=2, initializer_range=0.02, hidden_dropout_ratio=0.1
    )
    module = transformer.DeepSpeedTransformerLayer(config).to(device)

    def twice(x, mask):
        by_key = module(x.flatten(0, 1), mask[:4, None, None])
        return module(by_key, mask[None, None]).view(x.shape)

    return twice


OPS = [attention_on, packed_attention_on, self_attention_on, three_steps_on, layer_on]


@pytest.fixture
def any_device(monkeypatch):
    monkeypatch.setattr(common, "check_is_cuda", lambda name, tensor: None)


@pytest.mark.usefixtures("any_device")
@pytest.mark.parametrize("make", OPS)
def test_the_gpu_ops_compile_whole_with_their_gradients(make):
    """Tensors of the meta device have only shapes, so all runs here but the kernels."""
    x = torch.empty(2, 2, 32, 16, device="meta", requires_grad=True)
    compiled = torch.compile(make("meta"), fullgraph=True, backend="aot_eager")
    out = compiled(x, torch.empty(32, 32, device="meta"))
    out.sum().backward()
    assert out.shape == x.grad.shape == x.shape


@pytest.mark.usefixtures("any_device")
@pytest.mark.parametrize("make", OPS)
def test_a_dispatch_mode_sees_the_gpu_ops_and_their_gradients(make):
    op, x = make("meta"), torch.empty(2, 2, 32, 16, device="meta", requires_grad=True)
    graph = make_fx(lambda x, mask: torch.autograd.grad(op(x, mask).sum(), x))(
        x, torch.empty(32, 32, device="meta")
    )
    ours = [str(node.target) for node in graph.graph.nodes if "opforge." in str(node.target)]
    assert {"backward" in name for name in ours} == {False, True}


def test_a_step_of_decoding_compiles_whole():
    def step(q, cache, lengths, table):
        return flash_attn.flash_attn_with_kvcache(
            q, cache[0], cache[1], q + 1, q + 2, table, table + 1, lengths
        )

    q = torch.empty(2, 1, 4, 32, device="meta")
    arguments = (
        q.new_empty(2, 2, 64, 4, 32),
        q.new_empty(2, dtype=torch.int32),
        q.new_empty(64, 8),
    )
    assert torch.compile(step, fullgraph=True, backend="aot_eager")(q, *arguments).shape == q.shape


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no torch.jit.trace")
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*jit.trace. is deprecated")
def test_jit_trace_sees_attention_when_no_gradient_is_wanted(monkeypatch):
    """Otherwise the trace would hold the first result as a constant."""
    monkeypatch.setattr(
        fused._forward.plain, "native", lambda q, *_: (torch.from_numpy(2 * q.numpy()), None)
    )
    with torch.no_grad():
        traced = torch.jit.trace(lambda x: opforge.attention(x, x, x), torch.ones(1, 1, 1, 8))
        assert traced(torch.full((1, 1, 1, 8), 3.0)).unique().item() == 6


@pytest.mark.parametrize("make", OPS)
def test_the_negative_bit_changes_no_result(cuda, make):
    op = make(cuda)
    plain = [
        torch.randn(shape, device=cuda) for shape in ((2, 2, 32, 16), (32, 32), (2, 2, 32, 16))
    ]
    results = []
    for x, mask, gradient in (plain, [torch._neg_view(-each.detach()) for each in plain]):
        torch.manual_seed(0)
        out = op(x.requires_grad_(), mask)
        results.append((out, *torch.autograd.grad(out, x, gradient)))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("retain_graph", [False, True])
def test_the_layer_may_overwrite_what_it_saved_only_in_the_last_backward_pass(
    monkeypatch, retain_graph
):
    last_arguments = {}

    def dry(name, *arguments):
        last_arguments[name] = arguments[-1]
        return opforge._native.dry_call(name, *arguments)

    for function in (_function.run_layer.plain, _function._backward):
        monkeypatch.setattr(function, "native", functools.partial(dry, function.native.__name__))
    config = transformer.DeepSpeedTransformerConfig(hidden_size=16, heads=2, initializer_range=1)
    layer = transformer.DeepSpeedTransformerLayer(config).to("meta")
    layer(torch.ones(1, 4, 16, device="meta")).sum().backward(retain_graph=retain_graph)
    is_last = not retain_graph and torch.__version__ >= "2.5"
    assert last_arguments["transformer_layer_backward"] is is_last


@pytest.mark.parametrize("retain_graph", [False, True])
def test_autograd_is_told_when_the_layer_overwrites_what_it_saved(cuda, retain_graph):
    config = transformer.DeepSpeedTransformerConfig(hidden_size=16, heads=2, initializer_range=1)
    out = transformer.DeepSpeedTransformerLayer(config).to(cuda)(torch.ones(1, 4, 16, device=cuda))
    saved = out.grad_fn.saved_tensors[0]
    before = saved._version
    out.sum().backward(retain_graph=retain_graph)
    is_overwritten = not retain_graph and torch.__version__ >= "2.5"
    assert (saved._version > before) == is_overwritten


def test_a_step_runs_inside_a_compiled_function():
    param = torch.zeros(3, requires_grad=True)
    param.grad = torch.ones(3)
    optimizer = DeepSpeedCPUAdam([param], lr=0.5)
    torch.compile(lambda: [optimizer.step(), optimizer.step()], backend="aot_eager")()
    torch.testing.assert_close(param.detach(), -torch.ones(3))
