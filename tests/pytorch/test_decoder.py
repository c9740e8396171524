"""The native decoder's logits against float64, and its choice of tokens."""

import os
import subprocess
from pathlib import Path

import pytest
import torch
import transformers
from generating import (
    DENSE,
    SMOLLM,
    VOCABULARY,
    accelerated_copy,
    assert_within_twice,
    native_steps,
    natively,
    pair_of,
    pretrained,
    prompts_of,
)

pytestmark = pytest.mark.usefixtures("cuda")
both_dtypes = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


@both_dtypes
@pytest.mark.parametrize("family", DENSE)
def test_a_familys_logits_are_as_close_as_pytorchs(family, dtype):
    ours, plain = pair_of(family, dtype)
    for batch, length in ((1, 1), (3, 30), (16, 9), (19, 30)):
        assert_within_twice(ours, plain, prompts_of(batch, length), 8)


OPT_350M = {"do_layer_norm_before": False, "word_embed_proj_dim": 72}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
SHAPES = {
    "heads of 8": ("llama", {"head_dim": 8, "hidden_size": 40, "intermediate_size": 24}),
    "heads of 80": ("llama", {"head_dim": 80, "num_key_value_heads": 4}),
    "heads of 128": ("qwen3", {"head_dim": 128, "hidden_size": 1096}),
    "heads of 256": ("gemma2", {"head_dim": 256}),
    "11 heads on one": (
        "llama",
        {"hidden_size": 88, "num_attention_heads": 11, "num_key_value_heads": 1},
    ),
    "many heads": ("gpt2", {"hidden_size": 1200, "num_attention_heads": 75}),
    "inputs in panels": ("llama", {"intermediate_size": 9000, "initializer_range": 0.04}),
    "many tiles": ("llama", {"vocab_size": 9001}),
    "scaled by layer": ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "n_inner": 200}),
    "sequential": (
        "gpt_neox",
        {"use_parallel_residual": False, "attention_bias": False, "hidden_act": "gelu_fast"},
    ),
    "projected": ("opt", OPT_350M),
    "bare norms": ("opt", {"layer_norm_elementwise_affine": False, "enable_bias": False}),
    "yarn": ("llama", {"rope_parameters": YARN, "max_position_embeddings": 64}),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_an_unusual_shape(shape):
    family, changes = SHAPES[shape]
    ours, plain = pair_of(family, torch.float16, **changes)
    for batch in (1, 2, 7, 13, 17):
        assert_within_twice(ours, plain, prompts_of(batch, 37), 4)


@pytest.mark.parametrize(
    ("family", "changes", "batch", "length"),
    [
        ("llama", {}, 1, 5000),
        ("llama", {"head_dim": 128}, 3, 1500),
        ("mistral", {"sliding_window": 700}, 2, 1300),
        ("llama", {}, 18, 700),
    ],
)
def test_long_prompts_are_read_in_passes_and_their_keys_are_split(family, changes, batch, length):
    assert_within_twice(*pair_of(family, torch.float16, **changes), prompts_of(batch, length), 4)


def test_results_repeat_whatever_the_memory_held():
    ours, _ = pair_of()
    inputs = prompts_of(3, 1200)
    first = native_steps(ours, inputs, 5)
    torch.cuda.empty_cache()
    torch.full((2**28,), torch.nan, device="cuda", dtype=torch.bfloat16)
    torch.testing.assert_close(native_steps(ours, inputs, 5), first, rtol=0, atol=0)


def test_a_new_length_or_batch_compiles_nothing():
    def stored():
        return set(Path(os.environ["OPFORGE_CACHE_DIR"]).rglob("blobs/**/*"))

    ours, _ = pair_of(head_dim=104)
    natively(ours, **prompts_of(1, 1), max_new_tokens=2)
    before = stored()
    for batch, length in ((1, 900), (5, 3), (40, 70)):
        natively(ours, **prompts_of(batch, length), max_new_tokens=70, do_sample=True)
    assert before
    assert stored() == before


def with_fixed_logits(logits):
    """A GPT-2 whose last norm gives the first unit vector."""
    ours, _ = pair_of("gpt2", torch.float16, vocab_size=len(logits), tie_word_embeddings=False)
    with torch.no_grad():
        ours.transformer.ln_f.weight.zero_()
        ours.transformer.ln_f.bias.zero_()[0] = 1
        ours.lm_head.weight[:, 0] = logits
    return ours


@pytest.mark.parametrize("vocabulary", [VOCABULARY, 140_001])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.6, "top_p": 0.9, "top_k": 50},
        {"top_k": 5},
        {"top_k": 2000, "temperature": 1.5},
        {"top_p": 0.7},
        {"min_p": 0.1, "temperature": 2.0},
        {"top_k": 20, "top_p": 0.95, "min_p": 0.02, "repetition_penalty": 1.3},
    ],
    ids=str,
)
def test_sampled_tokens_have_hugging_faces_distribution(vocabulary, options):
    # They are exact in fp16, and the likely ones have no ties.
    logits = (3 * torch.randn(vocabulary)).clamp(max=3).half().float()
    likely = torch.randperm(vocabulary)[:60]
    logits[likely] = torch.linspace(14, 6, 60).half().float()
    ours = with_fixed_logits(logits)
    prompt = likely[None, [0, 2, 2]].cuda()
    options = {"top_k": 0, "do_sample": True, "max_new_tokens": 1} | options
    scores = ours.generate(prompt, output_scores=True, return_dict_in_generate=True, **options)
    expected = scores.scores[0][0].double().softmax(0)

    drawn = torch.cat([natively(ours, prompt.expand(1000, 3), **options)[:, -1] for _ in range(8)])
    counts = drawn.bincount(minlength=vocabulary).double()
    assert counts[expected == 0].sum() == 0
    expected *= len(drawn)
    is_rare = expected < 10
    seen, wanted = (
        torch.cat([each[~is_rare], each[is_rare].sum()[None]]) for each in (counts, expected)
    )
    chi_square = ((seen - wanted).square() / wanted.clamp(min=1e-9)).sum()
    assert (
        torch.special.gammaincc(chi_square.new_tensor((len(seen) - 1) / 2), chi_square / 2) > 1e-4
    )


def test_each_step_draws_anew_and_a_seed_repeats():
    ours = with_fixed_logits(torch.zeros(VOCABULARY))

    def drawn(seed):
        transformers.set_seed(seed)
        return natively(ours, **prompts_of(2, 1), do_sample=True, top_k=0, max_new_tokens=900)[
            :, 1:
        ]

    first = drawn(1)
    assert len(first[0].unique()) > 0.9 * VOCABULARY
    assert (first[0] == first[1]).float().mean() < 0.03
    assert torch.equal(drawn(1), first)
    assert not torch.equal(drawn(2), first)


def test_greedy_search_takes_the_first_of_a_tie_and_a_penalty_moves_it_on():
    logits = torch.zeros(300)
    logits[[280, 7, 131]] = 4
    ours, prompt = with_fixed_logits(logits), torch.tensor([[1]], device="cuda")
    assert natively(ours, prompt, max_new_tokens=2).tolist() == [[1, 7, 7]]
    penalized = natively(ours, prompt, max_new_tokens=4, repetition_penalty=2.0)
    assert penalized.tolist() == [[1, 7, 131, 280, 7]]
    banned = natively(ours, prompt, max_new_tokens=9, eos_token_id=[7, 131], min_new_tokens=2)
    assert banned.tolist() == [[1, 280, 280, 7]]


@pytest.mark.parametrize("do_sample", [False, True])
def test_logits_that_are_not_finite_raise_and_leave_the_model_usable(do_sample):
    ours = with_fixed_logits(torch.zeros(VOCABULARY).index_fill(0, torch.tensor(9), torch.nan))
    with pytest.raises(RuntimeError, match="logits are not finite"):
        ours.generate(**prompts_of(2, 4), max_new_tokens=9, do_sample=do_sample)
    ours.lm_head.weight.data[9] = 0
    assert natively(ours, **prompts_of(2, 4), max_new_tokens=9).shape == (2, 13)


@both_dtypes
@pytest.mark.parametrize("name", ["openai-community/gpt2", SMOLLM])
def test_real_weights_give_hugging_faces_text_until_a_tie(name, dtype):
    tokenizer, plain = pretrained(name, dtype)
    texts = ["The capital of France is", "Once upon a time, in a valley far from any town, there"]
    inputs = tokenizer(texts, return_tensors="pt", padding=True).to("cuda")
    ours, steps = accelerated_copy(plain), 48
    tokens, exact, error = assert_within_twice(ours, plain, inputs, steps)
    options = {"max_new_tokens": steps, "eos_token_id": None, "do_sample": False}
    assert torch.equal(natively(ours, **inputs, **options), tokens)
    theirs = plain.generate(**inputs, **options)[:, -steps:]
    for own, other, logits in zip(tokens[:, -steps:], theirs, exact, strict=True):
        for step in (own != other).nonzero()[:1, 0]:
            assert (logits[step, own[step]] - logits[step, other[step]]).abs() <= 2 * error


def test_the_cpp_example_gives_the_same_tokens(tmp_path):
    ours, _ = pair_of(attention_bias=False, mlp_bias=False)
    ours.save_pretrained(tmp_path)
    program = Path(__file__).parents[2] / "build/bin/example_generate"
    printed = subprocess.check_output([program, tmp_path, "6", "5", "150", "9"], text=True)
    tokens = natively(ours, torch.tensor([[5, 150, 9]], device="cuda"), max_new_tokens=6)
    assert [int(word) for word in printed.split()] == tokens[0, 3:].tolist()
