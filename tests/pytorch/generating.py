"""What the tests of `generate` share."""

import contextlib
import copy
import logging

import accelerated
import opforge
import pytest
import torch
import transformers
from opforge.transformers._generation.request import Request
from opforge.transformers._generation.run import Run

DENSE = [name for name in accelerated.FAMILIES if name not in ("mixtral", "qwen3_moe")]
VOCABULARY = accelerated.SIZES["vocab_size"]
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def accelerated_copy(plain, **options):
    ours = copy.deepcopy(plain)
    opforge.accelerate(ours, **options)
    return ours


def pair_of(family="llama", dtype=torch.bfloat16, device="cuda", **changes):
    plain = accelerated.model_of(family, **changes).to(device, dtype).eval()
    return accelerated_copy(plain), plain


def pretrained(name, dtype):
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
        model = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=dtype, attn_implementation="eager"
        )
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    tokenizer.pad_token = tokenizer.eos_token
    return tokenizer, model.cuda()


def prompts_of(batch, length, device="cuda"):
    """The first has no padding, and the last has one token."""
    padding = torch.linspace(0, length - 1, batch).long()
    mask = (torch.arange(length) >= padding[:, None]).long()
    tokens = torch.randint(1, VOCABULARY, (batch, length)) * mask
    return {"input_ids": tokens.to(device), "attention_mask": mask.to(device)}


@contextlib.contextmanager
def reasons_for_the_plain_loop():
    found = []
    handler = logging.Handler()
    handler.emit = lambda record: found.append(record.getMessage())
    logger = logging.getLogger("opforge")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield found
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)


def natively(model, *arguments, **keywords):
    with reasons_for_the_plain_loop() as reasons:
        tokens = model.generate(*arguments, **keywords)
    assert reasons == []
    return tokens


def native_steps(model, inputs, steps, **sampling):
    """All tokens, and the logits of each step as [batch, step, word]."""
    prompts = inputs["input_ids"].cpu()
    padding = (inputs["attention_mask"] == 0).sum(1).int().cpu()
    end = prompts.shape[1] + steps
    run = Run(
        model,
        Request(prompts, padding, end, 0, sampling, [], None, [], prompts[:, :0]),
        prompts,
        end,
    )
    logits = [run.logits[:, : model.config.vocab_size].clone() for _ in run.columns(ahead=1)]
    return run.tokens.cuda(), torch.stack(logits, 1)


@torch.no_grad()
def logits_before(model, tokens, inputs):
    """Those that chose each new token. A sequence runs alone, so that padding plays no part."""
    steps = tokens.shape[1] - inputs["input_ids"].shape[1]
    padding = (inputs["attention_mask"] == 0).sum(1).tolist()
    rows = [row[None, first:-1] for row, first in zip(tokens, padding, strict=True)]
    return torch.cat([model(row, use_cache=False).logits[:, -steps:] for row in rows]).double()


def assert_within_twice(ours, plain, inputs, steps, exact=None):
    """At every step. Returns the tokens, the exact logits and plain PyTorch's largest error."""
    tokens, logits = native_steps(ours, inputs, steps)
    assert torch.equal(tokens[:, -steps:], logits.argmax(-1))
    exact = logits_before(exact or copy.deepcopy(plain).double(), tokens, inputs)
    errors = [each - exact for each in (logits, logits_before(plain, tokens, inputs))]
    # Most of one step's error is a shift of all its logits, which is small or large by luck: there
    # PyTorch's own sdpa is up to 8 times as far off as its eager attention. So single steps are
    # compared without that shift, and the whole run with it.
    own, usual = (each.std(2).norm(dim=0) for each in errors)
    assert (own <= 2 * usual).all(), (own / usual).tolist()
    assert errors[0].norm() <= 2 * errors[1].norm()
    assert errors[0].abs().max() <= 2 * errors[1].abs().max()
    return tokens, exact, errors[1].abs().max()
