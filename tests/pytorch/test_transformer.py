"""The fused layer against a float64 one."""

import copy
import dataclasses
import itertools
import json
import math
import pickle
import subprocess
import sys

import pytest
import torch
from attention_reference import assert_matches, token_mask
from layer_reference import called_with, layer
from opforge.ops.sparse_attention import BigBirdSparsityConfig
from opforge.ops.transformer import DeepSpeedTransformerConfig, DeepSpeedTransformerLayer
from torch.utils.checkpoint import checkpoint

DTYPES = [torch.float16, torch.bfloat16, torch.float32]


def config_of(hidden=128, heads=2, **fields):
    usual = {"hidden_size": hidden, "heads": heads, "initializer_range": 0.02}
    return DeepSpeedTransformerConfig(**(usual | fields))


def random_layer(device, dtype, *sizes, **fields):
    with torch.device(device):
        module = DeepSpeedTransformerLayer(config_of(*sizes, **fields))
    with torch.no_grad():
        for name, each in module.named_parameters():
            deviation = each.shape[1] ** -0.5 if each.dim() == 2 else 0.2
            each.normal_(1 if name in ("attn_nw", "norm_w") else 0, deviation)
    return module.to(dtype)


def changed(module, **fields):
    other = DeepSpeedTransformerLayer(dataclasses.replace(module.config, **fields))
    other.to(module.norm_w).load_state_dict(module.state_dict())
    return other


def random_input(module, batch, length):
    return module.norm_w.new_empty(batch, length, module.config.hidden_size).normal_()


def padding_mask(x):
    batch, length, _ = x.shape
    lengths = torch.randint(length // 2 + 1, length + 1, (batch, 1, 1, 1), device=x.device)
    return (-10000 * (torch.arange(length, device=x.device) >= lengths)).to(x.dtype)


def assert_is_right(module, x, mask=None, **how):
    terms = [] if mask is None else [mask]
    assert_matches(
        lambda x, *parameters: called_with(module, x, parameters, mask),
        lambda x, *parameters: layer(module.config, x, parameters, *terms, **how),
        x,
        *module.parameters(),
    )


def results_of(module, x, function=None):
    x = x.detach().requires_grad_()
    out = (function or module)(x)
    return [out, *torch.autograd.grad(out, [x, *module.parameters()], x.detach().to(out.dtype))]


@pytest.mark.parametrize("pre", [True, False], ids=["pre", "post"])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_output_and_all_13_gradients(cuda, dtype, pre):
    for index, (batch, length, hidden, heads, intermediate) in enumerate(
        [
            (3, 1, 128, 2, -1),
            (8, 21, 160, 2, -1),
            (5, 50, 1600, 25, 1000),
            (8, 128, 1600, 2, 8),
            (1, 2048, 256, 4, -1),
            (40, 128, 1024, 16, -1),
            (2, 70, 8192, 64, 512),
            (1, 33, 8320, 65, 8),
            (3, 50, 4160, 65, 8),
            (3, 50, 8320, 65, 8),
        ]
    ):
        fields = {"intermediate_size": intermediate, "pre_layer_norm": pre, "exact_gelu": index % 2}
        print(batch, length, hidden, heads, fields)
        module = random_layer(cuda, dtype, hidden, heads, **fields)
        x = random_input(module, batch, length)
        assert_is_right(module, x, padding_mask(x) if index % 3 else None)


def dropout_factors(module, x, run):
    """Weights that make the output show one dropout's factors. The head size covers the length."""
    batch, length, hidden = x.shape
    heads = module.config.heads

    def probe(x, hidden_dropout=True, **values):
        ratio = module.config.hidden_dropout_ratio * hidden_dropout
        other = changed(module, pre_layer_norm=True, hidden_dropout_ratio=ratio).float()
        with torch.no_grad():
            for name, each in other.named_parameters():
                each[:] = values.get(name, 0)
            return run(other, x) - x

    zeros = torch.zeros_like(x, dtype=torch.float32)
    # With equal scores, and the normalised identity for V, a kept weight outweighs all the others.
    one_hot = torch.eye(length, hidden // heads, device=x.device).repeat(batch, 1, heads)
    share = heads / hidden
    eye = torch.eye(hidden, device=x.device)
    weights = probe(
        one_hot,
        hidden_dropout=False,
        norm_w=math.sqrt(share * (1 - share)),
        norm_b=share,
        attn_qkvw=torch.cat([0 * eye, 0 * eye, eye]),
        attn_ow=eye,
    )
    kept = weights.unflatten(2, (heads, -1)).transpose(1, 2)[..., :length] > 0.5 / length
    return [
        kept / (1 - module.config.attn_dropout_ratio),
        probe(zeros, attn_ob=1),
        probe(zeros, output_b=1),
    ]


@pytest.mark.parametrize("pre", [True, False], ids=["pre", "post"])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_dropout_is_right_both_ways_and_follows_torchs_generator(cuda, dtype, pre):
    ratios = {"attn_dropout_ratio": 0.5, "hidden_dropout_ratio": 0.75}
    module = random_layer(cuda, dtype, 192, 3, pre_layer_norm=pre, **ratios)
    x = random_input(module, 6, 50)

    def seeded(function, *arguments):
        with torch.random.fork_rng():
            torch.manual_seed(7)
            return function(*arguments)

    kept = dropout_factors(module, x, seeded)
    for factors, share in zip(kept, (0.5, 0.25, 0.25), strict=True):
        assert set(factors.unique().tolist()) == {0, 1 / share}
        assert abs((factors != 0).float().mean() - share) < 0.015
    assert abs(((kept[1] != 0) & (kept[2] != 0)).float().mean() - 0.25**2) < 0.01
    assert_matches(
        lambda x, *parameters: seeded(called_with, module, x, parameters),
        lambda x, *parameters: layer(module.config, x, parameters, kept=kept),
        x,
        *module.parameters(),
    )
    assert not torch.equal(module(x), module(x))
    assert_is_right(module.eval(), x)


@pytest.mark.parametrize("pre", [True, False], ids=["pre", "post"])
def test_the_memory_flags_save_memory_and_change_no_bit(cuda, pre):
    fields = {"pre_layer_norm": pre, "hidden_dropout_ratio": 0.1, "exact_gelu": True}
    module = random_layer(cuda, torch.float16, 256, 4, **fields)
    x = random_input(module, 8, 200)
    results, held = [], []
    for gelu, norms in itertools.product((False, True), repeat=2):
        module = changed(
            module,
            gelu_checkpoint=gelu,
            attn_dropout_checkpoint=gelu,
            normalize_invertible=norms,
            stochastic_mode=norms,
        )
        torch.manual_seed(1)
        results.append(results_of(module, x))
        before = torch.cuda.memory_stats()["requested_bytes.all.current"]
        out = module(x)
        held.append(torch.cuda.memory_stats()["requested_bytes.all.current"] - before)
        del out
    assert all(all(map(torch.equal, results[0], other)) for other in results[1:])
    assert held == sorted(set(held), reverse=True)
    # cuBLASLt may do this one in the forward pass, and round otherwise.
    assert_is_right(changed(module, exact_gelu=False).eval(), x)


def test_a_config_can_be_changed_for_the_next_layer(cuda):
    module = random_layer(cuda, torch.float16)
    x = random_input(module, 2, 50)
    before = module(x)
    vars(module.config).update(heads=8, hidden_dropout_ratio=0.3, causal=True)
    assert torch.equal(module(x), before)


def test_a_retained_graph_gives_the_same_gradients_again(cuda):
    module = random_layer(cuda, torch.float16)
    out = module(random_input(module, 2, 50))
    first, second = (
        torch.autograd.grad(out, list(module.parameters()), out, retain_graph=keep)
        for keep in (True, False)
    )
    assert all(map(torch.equal, first, second))


def test_causal_sparse_and_per_query_masks(cuda):
    sparsity = BigBirdSparsityConfig(2, 16)
    module = random_layer(
        cuda, torch.float16, causal=True, sparsity_config=sparsity, max_seq_length=300
    )
    for length in (300, 77):
        x = random_input(module, 2, length)
        allowed = token_mask(module._layout._blocks, 16, length, length).tril()
        assert_is_right(module, x, allowed=allowed)
    assert_is_right(module, x, torch.randn(2, 1, 77, 77, device=cuda).half(), allowed=allowed)
    mask = padding_mask(x)
    assert torch.equal(module(x, mask), module(x, mask == 0))
    with pytest.raises(ValueError, match="max_seq_length of 300"):
        module(random_input(module, 1, 400))


@pytest.mark.parametrize("sizes", [(0, 5), (2, 0)])
def test_no_tokens_give_zero_gradients(cuda, sizes):
    module = random_layer(cuda, torch.float16)
    assert not any(each.any() for each in results_of(module, random_input(module, *sizes)))


def test_parameters_at_odd_offsets_in_a_flat_buffer(cuda):
    module = random_layer(cuda, torch.float16)
    x = random_input(module, 50, 2).transpose(0, 1)
    expected = results_of(module, x)
    for each in module.parameters():
        each.data = torch.cat([each.new_zeros(1), each.data.flatten()])[1:].view_as(each)
    assert all(map(torch.equal, results_of(module, x), expected))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_drops_the_same_again(cuda, reentrant):
    module = random_layer(cuda, torch.float16, attn_dropout_ratio=0.2, hidden_dropout_ratio=0.2)
    x = random_input(module, 2, 50).requires_grad_()
    gradients = []
    for function in (module, lambda x: checkpoint(module, x, use_reentrant=reentrant)):
        torch.manual_seed(3)
        module.zero_grad()
        function(x).square().sum().backward()
        gradients.append([each.grad for each in module.parameters()])
    assert all(map(torch.equal, *gradients))


def test_a_cuda_graph_replays_with_new_data_and_new_dropout(cuda):
    plain = random_layer(cuda, torch.float16)
    dropping = random_layer(cuda, torch.float16, hidden_dropout_ratio=0.5)
    x = random_input(plain, 2, 50)
    results_of(plain, x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed, dropped = results_of(plain, x), results_of(dropping, x)
    x.normal_()
    graph.replay()
    first = dropped[0].clone()
    graph.replay()
    assert all(map(torch.equal, replayed, results_of(plain, x)))
    assert not torch.equal(first, dropped[0])


def test_the_first_call_of_a_process_may_be_captured(cuda):
    script = """
import torch
from opforge.ops.transformer import DeepSpeedTransformerConfig, DeepSpeedTransformerLayer

config = DeepSpeedTransformerConfig(hidden_size=128, heads=2, initializer_range=0.02)
layer = DeepSpeedTransformerLayer(config).half().cuda().eval()
x = torch.randn(2, 50, 128).half().cuda()
graph = torch.cuda.CUDAGraph()
with torch.no_grad():
    with torch.cuda.graph(graph):
        replayed = layer(x)
    graph.replay()
    assert torch.equal(replayed, layer(x))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_torch_compile_needs_no_graph_break_at_any_length(cuda):
    module = random_layer(cuda, torch.float16)
    compiled = torch.compile(module, fullgraph=True)
    for batch, length in ((2, 50), (3, 130), (4, 21)):
        x = random_input(module, batch, length)
        mask = padding_mask(x)
        ours, eager = (
            results_of(module, x, lambda x, f=f, m=mask: f(x, m)) for f in (compiled, module)
        )
        assert all(map(torch.equal, ours, eager))


def test_autocast_runs_the_layer_in_its_dtype(cuda):
    module = random_layer(cuda, torch.float32)
    x = random_input(module, 2, 50)
    with torch.autocast("cuda", torch.bfloat16):
        actual = results_of(module, x)
    assert [each.dtype for each in actual] == [torch.bfloat16] + 13 * [torch.float32]
    expected = results_of(module.bfloat16(), x.bfloat16())
    assert all(torch.equal(a.bfloat16(), b) for a, b in zip(actual, expected, strict=True))


def test_initial_weights_that_require_grad_train_and_report_their_gradients(cuda):
    source = random_layer(cuda, torch.float32)
    qkvw, _, *rest = source.parameters()
    config = config_of(return_tuple=True)
    module = DeepSpeedTransformerLayer(
        config, [*qkvw.chunk(3), *rest[::2]], [None] * 3 + rest[1::2]
    )
    assert module.attn_ow is source.attn_ow
    grads = []
    (out,) = module(random_input(module, 2, 21), grads=grads)
    out.square().sum().backward()
    by_label = {label: gradient for gradient, label in grads}
    assert len(grads) == len(by_label) == 12
    assert torch.equal(by_label["V_W"], module.attn_qkvw.grad[256:])
    assert torch.equal(by_label["N2_B"], module.attn_nb.grad)


def test_wrong_tensors_are_refused_by_name(cuda):
    module = random_layer(cuda, torch.float16)
    x = random_input(module, 2, 21)
    for arguments, error, message in [
        ((x[..., :64],), ValueError, r"hidden_states is \[2, 21, 64\]"),
        ((x.float(),), TypeError, "attn_qkvw is torch.float16, and hidden_states is torch.float32"),
        ((x.cpu(),), ValueError, "hidden_states is on cpu"),
        ((x, x[:, :, 0]), ValueError, "attention_mask is .* four dimensions"),
        ((x, padding_mask(x[:, :20])), ValueError, r"attention_mask is \[2, 1, 1, 20\]"),
        ((x, padding_mask(x).long()), TypeError, "attention_mask is torch.int64"),
    ]:
        with pytest.raises(error, match=message):
            module(*arguments)


def test_a_bad_config_is_refused_by_name():
    for fields, message in [
        ({"hidden_size": -1}, "hidden_size is -1"),
        ({"heads": 3}, "128 with 3 heads"),
        ({"heads": 32}, "a multiple of 8"),
        ({"hidden_size": 32768, "heads": 256}, "from 8 to 16384"),
        ({"intermediate_size": 100}, "intermediate size is 100"),
        ({"hidden_dropout_ratio": 1}, "hidden_dropout_ratio is 1"),
        ({"attn_dropout_ratio": None}, "attn_dropout_ratio is None"),
        ({"layer_norm_eps": -1}, "layer_norm_eps is -1"),
        ({"sparsity_config": {"mode": "fixed"}}, "sparsity_config is a dict"),
        ({"initializer_range": -1}, "initializer_range is -1"),
        ({"sparsity_config": BigBirdSparsityConfig(3)}, "sparsity_config has 3 heads"),
    ]:
        with pytest.raises(ValueError, match=message):
            DeepSpeedTransformerLayer(
                DeepSpeedTransformerConfig.from_dict(vars(config_of()) | fields)
            )
    with pytest.raises(ValueError, match=r"attn_qkvw is \[6, 2\], and must be \[384, 128\]"):
        DeepSpeedTransformerLayer(config_of(), [torch.ones(2, 2)] * 8, [None] * 8)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_config_is_read_from_json(tmp_path, encoding):
    (tmp_path / "config.json").write_text(json.dumps({"hidden_size": 64, "heads": 2}), encoding)
    config = DeepSpeedTransformerConfig.from_json_file(tmp_path / "config.json")
    assert (config.heads, config.intermediate_size, config.pre_layer_norm) == (2, 256, True)


def test_a_new_layer_is_initialised_and_can_be_copied():
    config = config_of(256, num_hidden_layers=8, sparsity_config=BigBirdSparsityConfig(2))
    module = DeepSpeedTransformerLayer(config)
    assert module.inter_w.std().item() == pytest.approx(0.02, rel=0.02)
    assert module.output_w.std().item() == pytest.approx(0.005, rel=0.02)
    assert module.norm_w.eq(1).all()
    assert not module.attn_qkvb.any()
    for other in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert all(map(torch.equal, other.parameters(), module.parameters()))
    first_id = config.layer_id
    assert DeepSpeedTransformerLayer(config)._layout is module._layout
    assert config.layer_id == first_id + 1


def test_the_fields_and_the_state_are_deepspeeds(monkeypatch):
    from deepspeed.ops.transformer import transformer as theirs

    class NoKernels:
        def __getattr__(self, _name):
            return lambda *_: None

    monkeypatch.setattr(theirs, "transformer_cuda_module", NoKernels())
    arguments = (
        4,
        64,
        96,
        2,
        0.1,
        0.2,
        3,
        0.02,
        1e-5,
        -1,
        5,
        True,
        False,
        True,
        False,
        True,
        False,
        False,
        True,
        False,
    )
    their_config = theirs.DeepSpeedTransformerConfig(*arguments)
    config = DeepSpeedTransformerConfig(*arguments)
    for name in vars(their_config).keys() & vars(config).keys():
        assert getattr(config, name) == getattr(their_config, name), name
    state = theirs.DeepSpeedTransformerLayer(their_config).state_dict()
    module = DeepSpeedTransformerLayer(config)
    module.load_state_dict(state)
    assert list(module.state_dict()) == list(state)


@pytest.mark.parametrize(
    "order",
    ["opforge.deepspeed.patch(); import deepspeed", "import deepspeed; opforge.deepspeed.patch()"],
)
def test_patch_supplies_the_classes(order):
    script = f"""import opforge; {order}
from deepspeed.ops.transformer import DeepSpeedTransformerConfig, transformer
classes = (deepspeed.DeepSpeedTransformerLayer, deepspeed.ops.DeepSpeedTransformerConfig,
           DeepSpeedTransformerConfig, transformer.DeepSpeedTransformerLayer)
print({{each.__module__.split(".")[0] for each in classes}})"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.endswith("{'opforge'}\n")
