"""`accelerate` with int8 and int4 weights."""

import copy
import io

import accelerated
import opforge
import pytest
import torch
from generating import accelerated_copy, assert_within_twice, natively, prompts_of
from opforge._llm import weight_codes
from opforge.transformers._quantized import QuantizedLinear
from transformers.pytorch_utils import Conv1D

any_weights = pytest.mark.parametrize("weights", ["int8", "int4"])


def with_its_weights(plain, quantized, dtype):
    model = copy.deepcopy(plain).to(dtype)
    for name, module in quantized.named_modules():
        if isinstance(module, QuantizedLinear):
            scales, target = module.scales.view(torch.float32), model.get_submodule(name)
            matrix = weight_codes.dequantize(module.codes, scales, module.bits, torch.float32)
            target.weight.data.copy_(matrix.T if isinstance(target, Conv1D) else matrix)
    return model


@any_weights
@pytest.mark.parametrize(
    ("family", "dtype", "changes"),
    [
        ("llama", torch.bfloat16, {"intermediate_size": 9024, "initializer_range": 0.04}),
        ("phi3", torch.float16, {"intermediate_size": 1280}),
        ("gpt2", torch.float16, {"hidden_size": 192}),
        ("qwen2", torch.bfloat16, {}),
    ],
)
def test_the_logits_are_those_of_the_rounded_weights(cuda, family, dtype, changes, weights):
    plain = accelerated.model_of(family, **changes).to(cuda, dtype).eval()
    ours = accelerated_copy(plain, weights=weights)
    rounded, exact = (with_its_weights(plain, ours, each) for each in (dtype, torch.float64))
    for batch in (1, 5, 16, 17):
        inputs = prompts_of(batch, 20)
        assert_within_twice(ours, rounded, inputs, 4, exact)
    tokens = inputs["input_ids"][:1]
    errors = [(each(tokens).logits - exact(tokens).logits).norm() for each in (ours, rounded)]
    assert errors[0] <= 2 * errors[1]


@pytest.mark.parametrize(("weights", "share"), [("int8", 0.55), ("int4", 0.32)])
def test_the_originals_are_freed(cuda, weights, share):
    before = torch.cuda.memory_allocated()
    model = accelerated.model_of(hidden_size=512, intermediate_size=2048).to(cuda, torch.bfloat16)
    whole = torch.cuda.memory_allocated() - before
    account = opforge.accelerate(model, weights=weights)
    assert torch.cuda.memory_allocated() - before < share * whole
    assert account.replaced["lm_head"] == f"{weights} weights in groups of 128"


def test_the_account_says_what_is_not_quantized_and_the_model_may_move(cuda):
    model = accelerated.model_of("qwen2")
    account = opforge.accelerate(model, weights="int4")
    assert "shares its weight" in account.left["lm_head"]
    assert "no multiple of 64" in account.left["model.layers.0.mlp.down_proj"]
    assert natively(model.to(cuda).half(), **prompts_of(2, 4), max_new_tokens=3).shape == (2, 7)
    assert model.generate(**prompts_of(2, 4), max_new_tokens=3, num_beams=2).shape == (2, 7)


def test_training_and_saving_are_refused(cuda, tmp_path):
    model = accelerated_copy(accelerated.model_of().to(cuda, torch.bfloat16), weights="int8")
    for action, attempt in [
        ("trained", model.train),
        ("trained", lambda: model(**accelerated.batch_of(cuda)).loss.backward()),
        ("saved", model.state_dict),
        ("saved", lambda: model.save_pretrained(tmp_path)),
        ("saved", lambda: torch.save(model, io.BytesIO())),
    ]:
        with pytest.raises(RuntimeError, match=f"quantized cannot be {action}"):
            attempt()
    with pytest.raises(ValueError, match="the model has int8 already"):
        opforge.accelerate(model, weights="int4")
    assert not model.training
    assert not any(tmp_path.iterdir())
    assert natively(model, **prompts_of(1, 4), max_new_tokens=3).shape == (1, 7)


@pytest.mark.parametrize(
    ("family", "weights", "message"),
    [
        ("llama", "fp8", 'must be None, "int8" or "int4"'),
        ("llama", 4, 'must be None, "int8" or "int4"'),
        ("mixtral", "int8", "this is a MixtralForCausalLM"),
    ],
)
def test_a_wrong_request_changes_nothing(family, weights, message):
    model = accelerated.model_of(family)
    kinds = [type(module) for module in model.modules()]
    with pytest.raises(ValueError, match=message):
        opforge.accelerate(model, weights=weights)
    assert [type(module) for module in model.modules()] == kinds


def test_the_best_range_beats_that_of_the_extremes():
    groups = torch.randn(500, 64)
    groups[0], groups[1] = 0, 3

    def error_of(source, steps, shift):
        least, greatest = source.aminmax(dim=1, keepdim=True)
        step = ((greatest - least) / steps).clamp(min=1e-30)
        origin = (least + greatest) / 2 + shift * step
        return ((((source - origin) / step).round().clamp(-8, 7) * step + origin) - groups).square()

    ours = error_of(weight_codes.with_best_range(groups), 16, 0)
    assert ours[:2].max() < 1e-12
    assert ours.mean() < 0.9 * error_of(groups, 15, 0.5).mean()
