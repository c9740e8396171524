"""The output projection with its loss."""

import functools

import llm_ops_reference as reference
import opforge
import pytest
import torch
from numerics import DTYPES


def problem(tokens=(3, 101), hidden=72, vocabulary=1003, dtype=torch.bfloat16):
    x = torch.randn(*tokens, hidden, device="cuda").to(dtype)
    weight = (torch.randn(vocabulary, hidden, device="cuda") * 3 / hidden**0.5).to(dtype)
    labels = torch.randint(vocabulary, tokens, device="cuda")
    labels.view(-1)[1::5] = -100
    labels.view(-1)[:1] = vocabulary - 1
    return x, weight, labels


def check(x, weight, labels, **options):
    ours, plain = (
        functools.partial(module.linear_cross_entropy, labels=labels, **options)
        for module in (opforge, reference)
    )
    sides = [reference.results_of(each, [x, weight]) for each in (ours, plain)]
    exact = reference.results_of(plain, [x, weight], torch.float64)
    for index in (1, 2):
        reference.assert_within_twice(sides[0][index], sides[1][index], exact[index], index)
    # The errors in a sum may cancel by chance, so they are judged by those of its terms.
    each = {**options, "reduction": "none", "num_items_in_batch": None}
    terms = plain(x.double(), weight.double(), **each)
    allowed = 2 * (plain(x, weight, **each) - terms).abs().max()
    if options.get("reduction") != "none":
        allowed *= exact[0].detach() / terms.mean() / terms.numel() ** 0.5
    assert sides[0][0].dtype == torch.float32
    assert (sides[0][0] - exact[0]).abs().max() <= allowed + 2**-23 * exact[0].abs().max()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reduction": "sum", "label_smoothing": 0.1},
        {"reduction": "none", "z_loss": 1e-2},
        {"softcap": 5.0, "label_smoothing": 0.2, "z_loss": 1e-3, "chunk_size": 100},
        {"num_items_in_batch": 77},
    ],
    ids=str,
)
def test_the_loss_and_its_gradients(cuda, options, dtype):
    check(*problem(dtype=dtype), **options)


@pytest.mark.parametrize(
    "sizes",
    [((9,), 7, 5), ((200,), 64, 50257), ((40_000,), 128, 4096), ((64,), 256, 151936)],
    ids=str,
)
def test_any_shape(cuda, sizes):
    check(*problem(*sizes))


def test_any_label_may_be_the_ignored_one(cuda):
    x, weight, labels = problem()
    check(x, weight, labels.clamp(min=7), ignore_index=7, num_items_in_batch=torch.tensor(50))


@pytest.mark.parametrize("tokens", [0, 12])
def test_with_no_token_that_counts_the_gradients_are_zero(cuda, tokens):
    x, weight, labels = problem((tokens,))
    for reduction in ("mean", "sum"):
        ours = functools.partial(
            opforge.linear_cross_entropy, labels=labels * 0 - 100, reduction=reduction
        )
        loss, *gradients = reference.results_of(ours, [x, weight])
        assert loss.isnan() if reduction == "mean" else loss == 0
        assert not any(each.any() for each in gradients)


def test_a_label_outside_the_vocabulary_gives_nan_for_its_token(cuda):
    x, weight, labels = problem((4,))
    labels[2:] = torch.tensor([1003, -(2**40)])
    losses = opforge.linear_cross_entropy(x, weight, labels, reduction="none")
    assert losses.isnan().tolist() == [False, False, True, True]


def test_a_kept_graph_gives_its_gradients_again(cuda):
    x, weight, labels = problem()
    loss = opforge.linear_cross_entropy(x.requires_grad_(), weight, labels)
    first, second = (
        torch.autograd.grad(4 * loss, x, retain_graph=keeps)[0] for keeps in (True, False)
    )
    assert first.any()
    assert torch.equal(first, second)


def test_fp16_under_autocast_keeps_small_gradients_by_the_loss_scale(cuda):
    x, weight, labels = problem((4096,), 64, 32000, torch.float32)

    def scaled(module):
        def loss(*inputs):
            with torch.autocast("cuda", torch.float16):
                return module.linear_cross_entropy(*inputs, labels) * 2**15

        return loss

    ours, plain = (reference.results_of(scaled(each), [x, weight]) for each in (opforge, reference))
    exact = reference.results_of(scaled(reference), [x, weight], torch.float64)
    unused = torch.ones(32000, dtype=torch.bool, device=cuda).index_fill(
        0, labels.clamp(min=0), False
    )
    reference.assert_within_twice(ours[2][unused], plain[2][unused], exact[2][unused])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reduction": "max"}, "reduction is 'max'"),
        ({"reduction": "sum", "num_items_in_batch": 3}, "needs reduction"),
        ({"label_smoothing": 1.5}, "label_smoothing is 1.5"),
        ({"softcap": -1}, "softcap is -1"),
        ({"chunk_size": 0}, "chunk_size is 0"),
        ({"num_items_in_batch": torch.ones(2)}, "one number"),
    ],
)
def test_a_bad_option_is_refused_by_name(cuda, options, message):
    with pytest.raises(ValueError, match=message):
        opforge.linear_cross_entropy(*problem(), **options)
