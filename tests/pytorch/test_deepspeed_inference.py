"""`deepspeed.init_inference` under the patch."""

import accelerated
import deepspeed
import opforge
import pytest
import torch
from deepspeed.inference import engine
from generating import natively, prompts_of
from opforge.transformers._replacement import Replacement

opforge.deepspeed.patch()


@pytest.fixture
def their_injections(monkeypatch):
    found = []
    monkeypatch.setattr(
        engine, "replace_transformer_layer", lambda *given, **_: found.append(given)
    )
    return found


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_kernel_injection_gives_the_native_decoder(cuda, family, their_injections):
    model = accelerated.model_of(family)
    frequencies = [each.clone() for name, each in model.named_buffers() if "inv_freq" in name]
    injected = deepspeed.init_inference(model, replace_with_kernel_inject=True)
    inputs = prompts_of(1, 9)
    tokens = natively(injected, **inputs, max_new_tokens=5)
    logits = injected(tokens[:, :-1]).logits[0, -5:]
    assert logits.dtype == torch.float16
    assert (logits.amax(1) - logits.gather(1, tokens[0, -5:, None])[:, 0]).max() < 0.05
    kept = [each.cpu() for name, each in model.named_buffers() if "inv_freq" in name]
    torch.testing.assert_close(kept, frequencies, rtol=0, atol=0)
    assert their_injections == []


def test_tensor_parallelism_and_other_models_are_deepspeeds(device, their_injections, monkeypatch):
    monkeypatch.setattr(engine.InferenceEngine, "_create_model_parallel_group", lambda *_: None)
    monkeypatch.setattr(engine.dist, "broadcast", lambda *_: None)
    for family, options in (("llama", {"tensor_parallel": {"tp_size": 2}}), ("mixtral", {})):
        model = accelerated.model_of(family)
        deepspeed.init_inference(model, dtype=torch.bfloat16, kernel_inject=True, **options)
        assert their_injections.pop()[1] is model
        assert not isinstance(model, Replacement)
