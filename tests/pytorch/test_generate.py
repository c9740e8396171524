"""`generate` keeps its contract.

On the CPU, the model's own forward pass takes the native decoder's place. That checks the model's
description, the reading of the request, and the host's loop.
"""

import functools
import os
import re
import signal
import types

import accelerate
import accelerated
import peft
import pytest
import tokenizers
import torch
import transformers
from generating import (
    DENSE,
    VOCABULARY,
    native_steps,
    natively,
    pair_of,
    prompts_of,
    reasons_for_the_plain_loop,
)
from opforge import _native
from opforge.transformers._generation import fitness, loop
from opforge.transformers._generation.layouts import describe
from opforge.transformers._generation.weights import Weights


class PlainRun:
    def __init__(self, model, request, prompts, max_length):
        described = describe(model, Weights(model.get_input_embeddings().weight), max_length - 2)
        sizes = {"batch": len(prompts), "prompt_length": prompts.shape[1], "max_length": max_length}
        assert _native.GenerationPlan(described, sizes).workspace_bytes > 0
        self.model, self.request, self.tokens, self.end = model, request, prompts, max_length

    def columns(self):
        for column in range(self.tokens.shape[1], self.end):
            positions = torch.arange(column) - self.request.padding[:, None]
            inputs = {"attention_mask": positions >= 0, "position_ids": positions.clamp(min=0)}
            logits = self.model(self.tokens, **inputs).logits[:, -1]
            if column < self.request.min_length:
                logits[:, self.request.end_tokens] = -torch.inf
            self.tokens = torch.cat([self.tokens, logits.argmax(-1, keepdim=True)], 1)
            yield column


@pytest.fixture
def device(device, monkeypatch):
    if device == "cpu":
        accelerated.stand_in(monkeypatch.setattr)
        monkeypatch.setattr(loop, "Run", PlainRun)
        monkeypatch.setattr(fitness, "_check_precision", lambda _weight: None)
        monkeypatch.setattr(torch.cuda, "device", torch.device)
    return device


def pair_on(device, family="llama", **changes):
    dtype = torch.float16 if device == "cuda" else torch.float32
    return pair_of(family, dtype, device, **changes)


def assert_same_tokens(ours, plain, inputs, **options):
    """The plain model is made to choose our greedy tokens, so that a near tie cannot part them."""
    free = natively(ours, **inputs, max_new_tokens=options["max_new_tokens"])

    def follow(tokens, scores):
        chosen = free[:, tokens.shape[1], None]
        is_running = (tokens == free[:, : tokens.shape[1]]).all(1)
        assert (scores.amax(1) - scores.gather(1, chosen)[:, 0])[is_running].max() < 0.05
        return scores.scatter(1, chosen, 1e4)

    tokens = natively(ours, **inputs, **options)
    assert torch.equal(tokens, plain.generate(**inputs, logits_processor=[follow], **options))
    return tokens


@pytest.mark.parametrize("family", DENSE)
def test_a_family_generates_from_a_padded_batch(device, family):
    assert_same_tokens(*pair_on(device, family), prompts_of(3, 20, device), max_new_tokens=10)


@pytest.mark.parametrize("batch", [3, 20])
def test_each_sequence_stops_at_any_end_token(device, batch):
    ours, plain = pair_on(device)
    inputs = prompts_of(batch, 6, device)
    free = natively(ours, **inputs, max_new_tokens=30)
    ends = [int(row[6 + index % 9]) for index, row in enumerate(free)]
    tokens = assert_same_tokens(ours, plain, inputs, max_new_tokens=30, eos_token_id=ends)
    assert tokens.shape[1] <= 15
    assert tokens[0, 7:].eq(0).all()
    longer = natively(ours, **inputs, max_new_tokens=30, eos_token_id=ends, min_new_tokens=12)
    assert not torch.isin(longer[:, 6:18], torch.tensor(ends, device=device)).any()


class Collector(transformers.generation.BaseStreamer):
    def __init__(self, on_token=lambda _count: None):
        self.items, self.on_token = [], on_token

    def put(self, value):
        self.items.append(value)
        self.on_token(len(self.items))

    def end(self):
        self.items.append(None)


def test_a_streamer_gets_the_prompt_each_token_and_the_end(device):
    ours, _ = pair_on(device)
    streamer = Collector()
    tokens = natively(ours, **prompts_of(2, 5, device), max_new_tokens=7, streamer=streamer).cpu()
    prompt, *columns, end = streamer.items
    assert torch.equal(torch.cat([prompt, torch.stack(columns, 1)], 1), tokens)
    assert end is None


@pytest.mark.parametrize("eos_token_id", [None, 10_000])
def test_a_stopping_criterion_stops_each_sequence(device, eos_token_id):
    def criterion(tokens, scores):
        assert (tokens.device.type, scores) == (device, None)
        return torch.tensor([8, 13], device=device) == tokens.shape[1]

    options = {"stopping_criteria": [criterion], "eos_token_id": eos_token_id}
    inputs = prompts_of(2, 5, device)
    assert assert_same_tokens(*pair_on(device), inputs, max_new_tokens=20, **options).shape[1] == 13


def test_a_stop_string_stops_each_sequence(device):
    words = {f"<{index}>": index for index in range(VOCABULARY)} | {"abcdef": VOCABULARY}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="<0>"))
    backend.decoder = tokenizers.decoders.Fuse()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
    ours, plain = pair_on(device)
    inputs = prompts_of(2, 5, device)
    free = natively(ours, **inputs, max_new_tokens=20)
    stops = [tokenizer.decode(free[0, 7:9]), tokenizer.decode(free[1, 11:13])]
    options = {"stop_strings": stops, "tokenizer": tokenizer, "max_new_tokens": 20}
    assert 5 < assert_same_tokens(ours, plain, inputs, **options).shape[1] <= 13


def test_each_prompt_gets_several_sampled_sequences(cuda):
    ours, _ = pair_on("cuda")
    inputs = prompts_of(2, 5)
    options = {"do_sample": True, "num_return_sequences": 3, "max_new_tokens": 12}
    tokens = natively(ours, **inputs, **options)
    assert torch.equal(tokens[:, :5], inputs["input_ids"].repeat_interleave(3, 0))
    assert len(tokens[:, 5:].unique(dim=0)) == 6
    repeated = {name: each.repeat_interleave(3, 0) for name, each in inputs.items()}
    greedy = natively(ours, **repeated, max_new_tokens=12)
    assert torch.equal(natively(ours, **inputs, **options, top_k=1), greedy)


def test_a_long_generation_goes_on_in_a_larger_cache(device, monkeypatch):
    monkeypatch.setattr(loop, "RUN_TOKENS", 5)
    assert_same_tokens(*pair_on(device), prompts_of(2, 5, device), max_new_tokens=18)


def test_phi3_changes_its_frequencies_on_the_way(device):
    factors = {"short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
    rope = {"rope_type": "longrope", "partial_rotary_factor": 0.5, **factors}
    sizes = {"original_max_position_embeddings": 12, "max_position_embeddings": 48}
    ours, plain = pair_on(device, "phi3", rope_parameters=rope, **sizes)
    tokens = natively(ours, **prompts_of(1, 8, device), max_new_tokens=10)
    for length in range(8, 18):
        logits = plain(tokens[:, :length]).logits[0, -1]
        assert logits.max() - logits[tokens[0, length]] < 0.05


def right_padded(inputs):
    return {"attention_mask": inputs["attention_mask"].flip(1)}


PLAIN_CALLS = {
    "more than the tokens": lambda _: {"return_dict_in_generate": True, "output_scores": True},
    "has a function": lambda _: {"logits_processor": [lambda _tokens, scores: -scores]},
    "NoRepeatNGram": lambda _: {"no_repeat_ngram_size": 1},
    "not all on the left": right_padded,
    "position_ids of its own": lambda inputs: {
        "position_ids": 2 * inputs["attention_mask"].cumsum(1)
    },
    "passes (cache|past_key_values)": lambda _: {"past_key_values": transformers.DynamicCache()},
}


@pytest.mark.parametrize("reason", PLAIN_CALLS)
def test_any_other_call_takes_hugging_faces_loop(device, reason):
    ours, plain = pair_of("llama", torch.float32, device)
    inputs = prompts_of(2, 5, device)
    with reasons_for_the_plain_loop() as reasons:
        results = [
            model.generate(**inputs | PLAIN_CALLS[reason](inputs), max_new_tokens=4)
            for model in (ours, plain)
        ]
    assert [re.search(reason, each) is not None for each in reasons] == [True]
    assert torch.equal(*(getattr(each, "sequences", each) for each in results))


def test_beam_search_gives_hugging_faces_result(device):
    inputs = prompts_of(2, 5, device)
    models = pair_of("llama", torch.float32, device)
    assert torch.equal(*(each.generate(**inputs, num_beams=3, max_new_tokens=5) for each in models))


def with_lora(model):
    config = peft.LoraConfig(target_modules=["c_attn"], fan_in_fan_out=True)
    return peft.get_peft_model(model, config).eval()


def with_a_tuned_prompt(model):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    return peft.get_peft_model(model, config).eval()


def with_another_attention(model):
    transformers.AttentionInterface.register("another", transformers.AttentionInterface()["sdpa"])
    model.set_attn_implementation("another")
    return model


def with_hook(model):
    model.transformer.h[1].register_forward_hook(lambda *_: None)
    return model


def with_dropout(model):
    model.transformer.drop.p = 0.5
    return model.train()


def with_gaps(model):
    layer = model.transformer.h[0].mlp.c_fc
    layer.weight.data = layer.weight.data.T.contiguous().T
    return model


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (with_lora, "a forward pass that opforge does not know"),
        (with_a_tuned_prompt, "prepare_inputs_for_generation has been replaced"),
        (with_another_attention, "its attention is 'another'"),
        (with_hook, "GPT2Block has a hook"),
        (with_dropout, "has dropout"),
        (with_gaps, "not contiguous"),
    ],
)
def test_a_changed_model_takes_hugging_faces_loop(device, change, reason):
    model = change(pair_on(device, "gpt2")[0])
    with reasons_for_the_plain_loop() as reasons:
        assert model.generate(**prompts_of(1, 5, device), max_new_tokens=2).shape == (1, 7)
    assert reason in reasons[0]


def test_accelerates_autocast_does_not_keep_it_from_the_decoder(device):
    ours, _ = pair_on(device)
    stock = type(ours).forward
    in_autocast = accelerate.utils.convert_outputs_to_fp32(torch.autocast(device)(stock))
    ours.forward = types.MethodType(in_autocast, ours)
    assert natively(ours, **prompts_of(1, 5, device), max_new_tokens=2).shape == (1, 7)
    ours.forward = types.MethodType(functools.wraps(stock)(lambda *a, **k: stock(*a, **k)), ours)
    with reasons_for_the_plain_loop() as reasons:
        ours.generate(**prompts_of(1, 5, device), max_new_tokens=2)
    assert "a forward pass that opforge does not know" in reasons[0]


def test_padding_that_all_sequences_have_takes_no_positions(device):
    inputs = {
        name: torch.nn.functional.pad(each, (23, 0))
        for name, each in prompts_of(2, 5, device).items()
    }
    assert_same_tokens(*pair_on(device, "gpt2", n_positions=32), inputs, max_new_tokens=10)


def test_the_gpu_may_be_the_default_device(cuda):
    ours, _ = pair_on(cuda)
    inputs = prompts_of(2, 5)
    tokens = natively(ours, **inputs, max_new_tokens=4)
    with torch.device(cuda):
        assert torch.equal(natively(ours, **inputs, max_new_tokens=4, max_time=1e3), tokens)


def test_a_prompt_that_the_model_cannot_take_is_refused(device):
    ours, _ = pair_on(device, "gpt2", n_positions=16)
    with pytest.raises(ValueError, match="the prompt has 17 tokens, and the model takes 16"):
        ours.generate(**prompts_of(1, 17, device), max_new_tokens=2)
    with pytest.raises(ValueError, match="not ended after the model's 16 positions"):
        ours.generate(**prompts_of(1, 10, device), max_new_tokens=20)
    with pytest.raises(ValueError, match="has the token 999, and the vocabulary has 203"):
        ours.generate(torch.tensor([[1, 999]], device=device), max_new_tokens=2)
    assert natively(ours, **prompts_of(1, 16, device), max_new_tokens=1).shape == (1, 17)


def test_ctrl_c_stops_a_generation_and_leaves_the_model_usable(device):
    ours, _ = pair_on(device)
    inputs = prompts_of(1, 5, device)
    before = natively(ours, **inputs, max_new_tokens=8)
    streamer = Collector(lambda count: count == 4 and os.kill(os.getpid(), signal.SIGINT))
    # A shell's background job starts with the signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        ours.generate(**inputs, max_new_tokens=10**6, streamer=streamer)
    signal.signal(signal.SIGINT, handler)
    assert len(streamer.items) == 4
    assert torch.equal(natively(ours, **inputs, max_new_tokens=8), before)


def test_a_model_that_is_trained_further_generates_with_its_new_weights(cuda):
    ours, plain = pair_on(cuda)
    ours.gradient_checkpointing_enable()
    inputs, batch = prompts_of(2, 5), accelerated.batch_of(cuda)
    before = native_steps(ours, inputs, 1)[1]
    ours.train()(**batch).loss.backward()
    torch.optim.SGD(ours.parameters(), lr=0.5).step()
    ours.model.norm.weight.data = ours.model.norm.weight.data * 1.5
    plain.load_state_dict(ours.state_dict())
    assert not torch.allclose(native_steps(ours, inputs, 1)[1], before, atol=0.1)
    assert_same_tokens(ours, plain, inputs, max_new_tokens=8)


def test_it_holds_no_memory_afterwards_and_runs_on_the_current_stream(cuda):
    ours, _ = pair_on(cuda)
    inputs = prompts_of(2, 5)
    before = torch.cuda.memory_allocated()
    tokens = natively(ours, **inputs, max_new_tokens=8).cpu()
    assert torch.cuda.memory_allocated() == before
    with torch.cuda.stream(torch.cuda.Stream()), torch.inference_mode():
        assert torch.equal(natively(ours, **inputs, max_new_tokens=8).cpu(), tokens)


def test_with_too_little_memory_it_takes_hugging_faces_loop(cuda):
    ours, _ = pair_on(cuda, head_dim=256)
    inputs = prompts_of(64, 2)
    stop = [lambda tokens, _scores: tokens.new_ones(len(tokens), dtype=torch.bool)]
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 2**29
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        with reasons_for_the_plain_loop() as reasons:
            tokens = ours.generate(**inputs, max_new_tokens=4000, stopping_criteria=stop)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "out of memory" in reasons[0]
    assert tokens.shape == (64, 3)
