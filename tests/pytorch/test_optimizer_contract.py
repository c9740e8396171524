"""What torch.optim's users expect of any optimizer, for Adam, Adagrad and LAMB."""

import copy
import warnings

import pytest
import torch
from numerics import DTYPES, HYPER, copies_of, give_grads, random_params
from opforge.ops import op_builder
from opforge.ops.adagrad import DeepSpeedCPUAdagrad
from opforge.ops.adam import DeepSpeedCPUAdam, FusedAdam
from opforge.ops.adam.fused_adam_op import multi_tensor_adam
from opforge.ops.lamb import FusedLamb

ON_CPU = [DeepSpeedCPUAdam, DeepSpeedCPUAdagrad]
ON_GPU = [FusedAdam, FusedLamb]
any_kind = pytest.mark.parametrize("kind", ON_CPU + ON_GPU)


@pytest.fixture
def place(request, kind):
    """The device that the optimizer steps on."""
    return request.getfixturevalue("cuda") if kind in ON_GPU else "cpu"


def with_grads(shapes, place="cpu", dtype=torch.float32):
    params = random_params(shapes, dtype, place)
    give_grads(params)
    return params


def state_tensors(optimizer):
    values = (value for state in optimizer.state.values() for value in state.values())
    return [value for value in values if isinstance(value, torch.Tensor)]


def versions(tensors):
    return torch.tensor([tensor._version for tensor in tensors])


def saved_by_hand(kind, params):
    """A state of one step, which needs no GPU to make."""
    saved = kind(params).state_dict()
    for key, param in enumerate(params):
        moments = {name: torch.rand_like(param) for name in ("exp_avg", "exp_avg_sq")}
        saved["state"][key] = {"step": 1} | moments
    return saved


def negated_lazily(values):
    """The same values, with the negative bit."""
    return torch._neg_view(-values)


class Subclass(torch.nn.Parameter):
    pass


@any_kind
def test_a_step_raises_the_version_of_what_it_writes_and_of_nothing_else(kind, place):
    params = [*random_params([5] * 20, torch.float32, place), torch.ones(9, device=place)[::2]]
    params.append(Subclass(torch.ones(3, device=place)))
    give_grads(params)
    idle = torch.ones(3, device=place)
    ours = kind([*params, idle])
    ours.step()
    written = params + state_tensors(ours)
    left = [idle, *(param.grad for param in params)]
    before = versions(written), versions(left)
    loss = params[0].square().sum()
    ours.step()
    assert (versions(written) > before[0]).all()
    assert torch.equal(versions(left), before[1])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_masters_counters_and_output_params_get_new_versions(cuda):
    params = with_grads([5], cuda, torch.bfloat16)
    ours = FusedAdam(params, master_weights=True, capturable=True)
    written = [*state_tensors(ours), torch.zeros_like(params[0])]
    before = versions(written)
    ours.step()
    FusedLamb(params).step(output_params=written[-1:])
    assert len(written) == 5
    assert (versions(written) > before).all()


def test_the_modules_functions_raise_versions():
    adam, adagrad = op_builder.CPUAdamBuilder().load(), op_builder.CPUAdagradBuilder().load()
    adam.create_adam(8, 0.1, 0.9, 0.99, 1e-8, 0, True, False)
    hyper = (8, 1, 0.1, 0.9, 0.99, 1e-8, 0, True)
    param, grad, mean, square = tensors = [torch.ones(4) for _ in range(4)]
    lists = [[grad], [param], [mean], [square]]
    for call, raised in [
        (lambda: adam.adam_update(*hyper, *tensors), [1, 0, 1, 1]),
        (lambda: adam.adam_rollback(*hyper, *tensors), [1, 0, 1, 1]),
        (lambda: adagrad.adagrad_update(8, 1, 0.1, 0, 0, param, grad, square), [1, 0, 0, 1]),
        (lambda: multi_tensor_adam(0, None, lists, *hyper[2:6], 1, 1, 1, 0), [1, 0, 1, 1]),
    ]:
        before = versions(tensors)
        call()
        assert (versions(tensors) - before).tolist() == raised


@any_kind
def test_inference_tensors_are_stepped_in_that_mode_and_out_of_it(kind, place):
    with torch.inference_mode():
        params = [torch.ones(4, device=place) for _ in range(2)]
        give_grads(params)
    twins = copies_of(params)
    for twin, param in zip(twins, params, strict=True):
        twin.grad = param.grad.clone()
    ours, reference = kind(params), kind(twins)
    with torch.inference_mode():
        ours.step()
    ours.step()
    reference.step()
    reference.step()
    assert all(map(torch.equal, params, twins))


VIEWS = {
    "dense": lambda flat: [flat[:60_000], flat[90_000:], flat[20_000:80_000], flat[59_999:60_001]],
    "nested": lambda flat: [flat[10:20], flat, flat[30:40], flat.view(1000, 100).T],
    "with gaps": lambda flat: [flat[:600:2], flat[200::2], flat[300:900]],
    "interleaved": lambda flat: [flat[::2], flat[1::2]],
    "listed again": lambda flat: [first := flat[:50_000], flat[50_000:], first, first],
    "listed again with gaps": lambda flat: [flat[::3]] * 2,
}


@any_kind
@pytest.mark.parametrize("views", VIEWS)
@pytest.mark.filterwarnings("ignore:.*duplicate parameters")
def test_parameters_that_share_memory_take_turns(kind, place, views):
    flat = torch.randn(100_000, device=place)
    twin = flat.clone()
    params, twins = VIEWS[views](flat), VIEWS[views](twin)
    options = {"lr": 0.1, "weight_decay": 0.5}
    ours = kind(params, **options)
    alone = {each: kind([each], **options) for each in twins}
    for _ in range(2):
        give_grads(params, twins)
        ours.step()
        ratios = []
        for each in twins:
            alone[each].step()
            ratios += alone[each].get_lamb_coeffs() if kind is FusedLamb else []
    assert torch.equal(flat, twin)
    for param, each in zip(params, twins, strict=True):
        torch.testing.assert_close(ours.state[param], alone[each].state[each], rtol=0, atol=0)
    assert kind is not FusedLamb or ours.get_lamb_coeffs() == ratios


@pytest.mark.parametrize("views", VIEWS)
@pytest.mark.filterwarnings("ignore:.*duplicate parameters")
def test_adam_on_shared_memory_follows_pytorchs_loop_within_a_group_and_between_groups(views):
    for grouped in (list, lambda params: [{"params": [each]} for each in dict.fromkeys(params)]):
        flat = torch.randn(100_000)
        twin = flat.clone()
        params, twins = VIEWS[views](flat), VIEWS[views](twin)
        ours = DeepSpeedCPUAdam(grouped(params), **HYPER)
        reference = torch.optim.AdamW(grouped(twins), foreach=False, **HYPER)
        for _ in range(2):
            give_grads(params, twins)
            ours.step()
            reference.step()
        torch.testing.assert_close(flat, twin)


def test_overlap_that_comes_later_or_through_a_gradient_is_noticed():
    def run(step):
        flat = torch.linspace(1, 2, 200_000)
        params = [flat[:100_000], flat[100_000:]]
        state = [[torch.zeros(100_000) for _ in params] for _ in range(2)]
        ones = torch.ones(100_000)
        step([[ones, ones], params, *state])
        step([[ones, params[0]], params, *state])
        step([[ones, ones], [params[0], flat[50_000:150_000]], *state])
        return flat, *state

    def together(lists):
        multi_tensor_adam(0, None, lists, 0.5, 0.5, 0.5, 1e-8, 1, 1, 1, 0.5)

    def in_turn(lists):
        for row in zip(*lists, strict=True):
            together([[tensor] for tensor in row])

    torch.testing.assert_close(run(together), run(in_turn), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:.*duplicate parameters")
def test_a_sparse_gradient_listed_twice_makes_two_steps():
    tables = [
        torch.nn.Embedding.from_pretrained(torch.ones(5, 2), False, sparse=True) for _ in "ab"
    ]
    for table in tables:
        table(torch.tensor([3])).sum().backward()
    DeepSpeedCPUAdagrad([tables[0].weight] * 2).step()
    reference = DeepSpeedCPUAdagrad([tables[1].weight])
    reference.step()
    reference.step()
    assert torch.equal(tables[0].weight, tables[1].weight)


@pytest.mark.filterwarnings("ignore:.*duplicate parameters")
def test_master_weights_refuse_parameters_that_overlap():
    flat = torch.ones(100, dtype=torch.bfloat16)
    ours = FusedAdam([*VIEWS["interleaved"](flat[:50]), *[flat[50:]] * 2], master_weights=True)
    with pytest.raises(ValueError, match=r"\[0\]\['params'\]\[1\] overlaps param_groups\[1\]"):
        ours.add_param_group({"params": [flat[7:8]]})
    assert len(ours.param_groups) == 1
    with pytest.raises(ValueError, match="overlaps"):
        FusedAdam([flat[:51], flat[50:]], master_weights=True)


@any_kind
@pytest.mark.parametrize("lazy", ["param", "grad", "exp_avg_sq"])
def test_a_tensor_with_the_negative_bit_counts_by_its_values(kind, place, lazy):
    (twin,) = with_grads([33], place)
    param = negated_lazily(twin.detach()) if lazy == "param" else twin.detach().clone()
    param.grad = negated_lazily(twin.grad) if lazy == "grad" else twin.grad
    ours, reference = kind([param]), kind([twin])
    for _ in range(2):
        ours.step()
        reference.step()
        if lazy == "exp_avg_sq":
            ours.state[param][lazy] = negated_lazily(ours.state[param][lazy])
    assert torch.equal(param, twin)


@pytest.mark.parametrize("kind", ON_CPU)
@pytest.mark.parametrize("dtype", DTYPES)
def test_weights_at_an_odd_address_are_updated_where_they_lie(kind, dtype):
    (twin,) = with_grads([1001], dtype=dtype)
    memory = bytearray(twin.nbytes + 2)
    param = torch.frombuffer(memory, dtype=dtype, count=1001, offset=1).copy_(twin.detach())
    assert param.data_ptr() % 2 == 1
    param.grad = twin.grad
    kind([param]).step()
    kind([twin]).step()
    assert torch.equal(param, twin)
    assert memory[0] == memory[-1] == 0


@any_kind
def test_hooks_see_the_state_and_may_change_it(kind):
    params = with_grads([3])
    saved, ours, seen = saved_by_hand(kind, params), kind(params), []

    def before_load(_, given):
        return given | {"state": {0: given["state"][0] | {"step": 7}}}

    ours.register_load_state_dict_pre_hook(before_load)
    ours.register_load_state_dict_post_hook(
        lambda it: seen.append(it.state[params[0]]["step"]), True
    )
    ours.register_state_dict_post_hook(lambda _, packed: {"wrapped": packed}, prepend=True)
    for _ in range(2):
        ours.load_state_dict(saved)
    assert seen == [7, 7]
    assert ours.state_dict()["wrapped"]["param_groups"][0]["opforge_format"] == 1


@any_kind
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"exp_avg_sq": torch.ones(3, 2)}, r"has the shape \[3, 2\], and the parameter has \[2, 3"),
        ({"exp_avg_sq": torch.ones(6)}, r"has the shape \[6\]"),
        ({"exp_avg_sq": None}, "is not a tensor"),
        ({"step": -1}, "step of .* is -1"),
    ],
)
def test_a_wrong_state_is_refused_and_a_right_one_loads_after_it(kind, change, cause):
    params = with_grads([(2, 3)])
    saved, ours = saved_by_hand(kind, params), kind(params)
    with pytest.raises(ValueError, match=cause):
        ours.load_state_dict(saved | {"state": {0: saved["state"][0] | change}})
    assert not ours.state
    ours.load_state_dict(saved)
    assert torch.equal(ours.state[params[0]]["exp_avg_sq"], saved["state"][0]["exp_avg_sq"])


@any_kind
def test_state_that_belongs_to_no_parameter_is_kept(kind):
    first, second = (kind(with_grads([3])) for _ in range(2))
    first.state["clock"] = 5
    second.load_state_dict(first.state_dict())
    assert second.state == {"clock": 5}


@pytest.mark.parametrize("ids", [[7], [0], [0, 1, 2]])
@pytest.mark.parametrize("origin", ["ours", "ours with a plain step", "unmarked", "saved again"])
def test_subgroups_go_on_after_a_load(ids, origin):
    params = with_grads([6], dtype=torch.bfloat16)
    first = DeepSpeedCPUAdam(params, **HYPER)
    if origin == "ours with a plain step":
        first.step()
    for each in ids:
        give_grads(params)
        first.step_subgroup(each)
    twins = copies_of(params)
    second = DeepSpeedCPUAdam(twins)
    saved = first.state_dict()
    if not origin.startswith("ours"):
        del saved["param_groups"][0]["opforge_subgroups"]
    second.load_state_dict(saved)
    if origin == "saved again":
        second.load_state_dict(second.state_dict())
    give_grads(params, twins)
    for optimizer in (first, second):
        for each in ids:
            optimizer.step_subgroup(each)
        optimizer.step()
    assert [second.state[each]["step"] for each in ids] == [2] * len(ids)
    assert second.state[twins[0]]["step"] == first.state[params[0]]["step"]
    assert torch.equal(twins[0], params[0])


def test_unmarked_subgroups_of_other_shapes_than_the_parameter_load():
    ours = DeepSpeedCPUAdam(with_grads([1]))
    for each, shape in enumerate([(2, 3), (3, 2)]):
        ours.param_groups[0]["params"] = with_grads([shape])
        ours.step_subgroup(each)
    saved = ours.state_dict()
    del saved["param_groups"][0]["opforge_subgroups"]
    ours.load_state_dict(saved)
    assert [ours.state[each]["exp_avg"].shape for each in (0, 1)] == [(2, 3), (3, 2)]
    with pytest.raises(ValueError, match=r"exp_avg of subgroup 0 has the shape \[2, 3\]"):
        ours.step_subgroup(0)


@any_kind
@pytest.mark.parametrize("option", ["maximize", "differentiable", "lr_decay", "master_weights"])
def test_an_option_that_a_group_cannot_have_is_refused_whenever_it_comes(kind, option):
    params = with_grads([3, 3])
    cause = rf"param_groups\[\d\] has {option}=True"
    with pytest.raises(ValueError, match=cause):
        kind([{"params": params, option: True}])
    ours = kind([{"params": params[:1], option: False, "name": "any", "fused": True}])
    with pytest.raises(ValueError, match=cause):
        ours.add_param_group({"params": params[1:], option: True})
    ours.param_groups[0][option] = True
    with pytest.raises(ValueError, match=cause):
        ours.step()
    assert not ours.state


@pytest.mark.parametrize("kind", ON_GPU)
def test_the_gpu_classes_refuse_amsgrad_in_a_group(kind):
    with pytest.raises(ValueError, match="amsgrad=True"):
        kind([{"params": with_grads([3]), "amsgrad": True}])


@pytest.mark.parametrize("kind", ON_CPU)
def test_the_cpu_classes_warn_once_of_amsgrad(kind):
    params = with_grads([3])
    with pytest.warns(UserWarning, match="ignores amsgrad") as caught:
        ours = kind(params, amsgrad=True)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ours.step()
    assert len(caught) == 1
    with pytest.warns(UserWarning, match="ignores amsgrad"):
        kind(params).load_state_dict(ours.state_dict())
    later = kind(params)
    later.param_groups[0]["amsgrad"] = True
    with pytest.warns(UserWarning, match="ignores amsgrad"):
        later.step()


@pytest.mark.parametrize(
    "option", [{"amsgrad": True}, {"max_grad_norm": 2.0}, {"decoupled_weight_decay": False}]
)
def test_a_saved_option_that_is_not_followed_is_named_and_dropped(option):
    ours = FusedAdam(with_grads([3]), weight_decay=0.1)
    saved = ours.state_dict()
    saved["param_groups"][0] |= option
    (name,) = option
    with pytest.warns(UserWarning, match=f"saved with {name}="):
        ours.load_state_dict(saved)
    assert name not in ours.param_groups[0]


def test_a_group_may_choose_between_adam_and_adamw():
    params = with_grads([50])
    twins = copies_of(params)
    give_grads(params, twins)
    DeepSpeedCPUAdam([{"params": params, "decoupled_weight_decay": False}], **HYPER).step()
    torch.optim.Adam(twins, **HYPER).step()
    torch.testing.assert_close(params, twins)


@any_kind
def test_fused_and_foreach_change_nothing(kind):
    params = with_grads([3])
    ours = copy.deepcopy(kind(params, fused=True, foreach=False))
    assert ours.state_dict() == kind(params).state_dict()


@any_kind
@pytest.mark.parametrize(
    "value", [-1, float("nan"), 1e39, "1e-3", None, torch.tensor(-1.0), torch.ones(2)], ids=repr
)
def test_a_bad_rate_is_a_value_error_wherever_it_is_given(kind, value):
    params = with_grads([3])
    with pytest.raises(ValueError, match=r"^lr is"):
        kind([{"params": params, "lr": 0.1}], lr=value)
    with pytest.raises(ValueError, match=r"^lr is"):
        kind([{"params": params, "lr": value}])
    ours = kind(params)
    ours.param_groups[0]["lr"] = value
    with pytest.raises(ValueError, match=r"^lr is"):
        ours.step()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (DeepSpeedCPUAdam, {"betas": 0.9}),
        (FusedAdam, {"betas": ("0.9", 0.99)}),
        (FusedLamb, {"min_coeff": 11}),
        (FusedLamb, {"max_coeff": 0, "min_coeff": 0}),
    ],
)
def test_other_bad_hyperparameters_of_a_group_are_named(kind, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} is"):
        kind([{"params": with_grads([3])} | options])


@pytest.mark.parametrize("kind", ON_CPU)
def test_a_schedule_may_end_a_rounding_error_below_zero(kind):
    ours = kind(with_grads([3]), lr=1e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(ours, 0.1, 0.0, total_iters=100)
    for _ in range(102):
        ours.step()
        schedule.step()
    assert -1e-15 < ours.param_groups[0]["lr"] < 0


def test_the_modules_refuse_bad_hyperparameters_at_creation():
    with pytest.raises(ValueError, match="betas is"):
        op_builder.CPUAdamBuilder().load().create_adam(9, 0.1, 1.0, 0.9, 1e-8, 0, True, False)
    with pytest.raises(ValueError, match="lr is -1"):
        op_builder.CPUAdagradBuilder().load().create_adagrad(9, -1, 1e-8, 0, False)
