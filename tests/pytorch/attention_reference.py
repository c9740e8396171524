"""Dense attention in plain PyTorch, and the comparison with it."""

import math

import torch


def token_mask(blocks, block, queries, keys):
    tokens = blocks.bool().repeat_interleave(block, -2).repeat_interleave(block, -1)
    return tokens[..., :queries, :keys]


def softmax(scores):
    """With zeros for a row that has no key."""
    empty = scores.isneginf().all(-1, keepdim=True)
    return scores.masked_fill(empty, 0).softmax(-1).masked_fill(empty, 0)


def attend(q, k, v, *terms, allowed=None, scale=None, kept=1):
    scores = q @ k.mT * (scale or 1 / math.sqrt(q.shape[-1]))
    for term in terms:
        scores = scores + term
    if allowed is not None:
        scores = scores.masked_fill(~allowed.to(q.device), -math.inf)
    return (softmax(scores) * kept).to(q.dtype) @ v


def with_gradients(function, inputs, gradient, dtype=None):
    leaves = [each.detach().to(dtype or each.dtype).requires_grad_() for each in inputs]
    result = function(*leaves)
    return [result, *torch.autograd.grad(result, leaves, gradient.to(result.dtype))]


def poison_free_memory(device):
    """What the allocator hands out next is NaN, so an element that nothing writes shows."""
    for size in (1 << 17, 1 << 23):
        [torch.full((size,), math.nan, device=device) for _ in range(8)]


def assert_matches(ours, plain, *inputs):
    """The result and every gradient may be off by twice what PyTorch is in the same dtype.

    Where PyTorch happens to be nearly exact, as with one key, a few roundings of the largest
    input or result are allowed.
    """
    gradient = torch.randn_like(plain(*inputs))
    exact = with_gradients(plain, inputs, gradient, torch.float64)
    usual = with_gradients(plain, inputs, gradient)
    poison_free_memory(gradient.device)
    actual = with_gradients(ours, inputs, gradient)
    roundings = 16 if gradient.dtype == torch.float32 else 1
    for index, (mine, theirs, right) in enumerate(zip(actual, usual, exact, strict=True)):
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
        if right.numel():
            floor = roundings * torch.finfo(gradient.dtype).eps * max(right.abs().max(), 1)
            allowed = max(2 * (theirs - right).abs().max(), floor)
            error = (mine - right).abs().max()
            assert error <= allowed, f"result {index} is off by {error:.3g}, over {allowed:.3g}"
