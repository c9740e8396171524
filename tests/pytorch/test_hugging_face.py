"""attn_implementation="opforge" against "eager".

On the CPU, plain PyTorch takes the kernels' place, which checks how masks reach them.
"""

import copy
import math

import llm_reference as reference
import opforge.transformers  # noqa: F401
import pytest
import torch
import transformers
from opforge._attention import fused

SIZES = {
    "hidden_size": 128,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
DECODER = {**SIZES, "vocab_size": 99, "num_key_value_heads": 2, "head_dim": 32, "pad_token_id": 0}
DECODER |= {"bos_token_id": None, "eos_token_id": None, "initializer_range": 0.1}
DECODERS = {
    "llama": {},
    "mistral": {"sliding_window": 24},
    "qwen3": {"use_sliding_window": True, "sliding_window": 24, "max_window_layers": 1},
    "gemma2": {"sliding_window": 24, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 8},
    "gpt_oss": {"sliding_window": 24, "num_local_experts": 2, "num_experts_per_tok": 2},
}
LENGTH = 70


@pytest.fixture
def device(device, monkeypatch):
    if device == "cpu":
        monkeypatch.setattr(fused, "attend", reference.stand_in)
    return device


def pair_of(kind, device, auto=transformers.AutoModelForCausalLM, **settings):
    """The same weights, with opforge's attention and with eager's."""
    settings = settings or DECODER | DECODERS[kind]
    models = [
        auto.from_config(
            transformers.AutoConfig.for_model(kind, **settings),
            attn_implementation=name,
            experts_implementation="eager",
        )
        for name in ("opforge", "eager")
    ]
    models[1].load_state_dict(models[0].state_dict())
    return [model.to(device).eval() for model in models]


def batch_of(way, device):
    """A model's inputs, and which tokens count."""
    tokens = torch.randint(1, 99, (2, LENGTH), device=device)
    kept = torch.ones_like(tokens)
    if way == "packed":
        lengths = [(30, 1, 39), (LENGTH,)]
        positions = torch.stack([torch.cat(list(map(torch.arange, row))) for row in lengths])
        return {"input_ids": tokens, "position_ids": positions.to(device), "use_cache": False}, kept
    kept[0, {"left": slice(33), "right": slice(37, None), "none": slice(0)}[way]] = 0
    return {"input_ids": tokens, "attention_mask": kept}, kept


def results_of(model, inputs, kept):
    out = model(**inputs)[0] * kept[..., None]
    weights = torch.arange(out.numel(), device=out.device).view_as(out).sin()
    used = torch.autograd.grad((out * weights).sum(), model.parameters(), allow_unused=True)
    return [out, *(each for each in used if each is not None)]


def assert_same(ours, theirs):
    for mine, right in zip(ours, theirs, strict=True):
        torch.testing.assert_close(
            mine, right, rtol=0, atol=1e-4 * max(right.abs().max().item(), 1)
        )


@pytest.mark.parametrize("way", ["none", "left", "right", "packed"])
@pytest.mark.parametrize("kind", DECODERS)
def test_training_matches_eager(device, kind, way):
    batch = batch_of(way, device)
    assert_same(*(results_of(model, *batch) for model in pair_of(kind, device)))


@pytest.mark.parametrize("way", ["cache", "no cache", "bool mask", "float mask"])
def test_a_flattened_batch_is_split_at_its_cu_seq_lens(device, way):
    ours, eager = pair_of("llama" if "mask" in way else "mistral", device)
    rows = [{"input_ids": torch.randint(1, 99, (length,)).tolist()} for length in (40, 3, 29)]
    batch = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)(rows)
    batch = {
        name: each.to(device) if torch.is_tensor(each) else each for name, each in batch.items()
    }
    causal = torch.ones(1, 1, 72, 72, dtype=torch.bool, device=device).tril()
    batch["attention_mask"] = {"bool mask": causal, "float mask": causal.log()}.get(way)
    apart = [eager(torch.tensor([row["input_ids"]], device=device)).logits for row in rows]
    assert_same([ours(**batch, use_cache=way != "no cache").logits], [torch.cat(apart, 1)])


def generated(model, prompt, **options):
    options |= {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    return torch.stack(model.generate(**prompt, max_new_tokens=8, **options).logits)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("kind", DECODERS)
def test_generate_matches_eager(device, kind, cache):
    models = pair_of(kind, device)
    # The second prompt outgrows the window while tokens are generated.
    for way, length in (("left", LENGTH), ("none", 20)):
        prompt = {name: each[:, :length] for name, each in batch_of(way, device)[0].items()}
        options = {"cache_implementation": cache, "disable_compile": True}
        assert_same(*([generated(model, prompt, **options)] for model in models))


@pytest.mark.parametrize("way", ["none", "left", "right"])
def test_bert_matches_eager(device, way):
    batch = batch_of(way, device)
    models = pair_of("bert", device, transformers.AutoModel, **SIZES, vocab_size=99)
    assert_same(*(results_of(model, *batch) for model in models))


def test_the_mask_decides_what_is_causal_and_any_head_size_will_do(device):
    # Splinter's layers have no is_causal.
    sizes = SIZES | {"hidden_size": 4 * 26, "vocab_size": 99}
    models = pair_of("splinter", device, transformers.AutoModel, **sizes)
    batch = batch_of("none", device)
    assert_same(*(results_of(model, *batch) for model in models))


@pytest.mark.parametrize("kind", ["bloom", "xglm"])
def test_a_model_that_does_its_own_masking_is_refused(device, kind):
    ours, _ = pair_of(kind, device, **SIZES, vocab_size=99)
    with pytest.raises((TypeError, AttributeError), match="applies the mask itself"):
        ours(**batch_of("none", device)[0])


def test_vit_matches_eager(device):
    models = pair_of("vit", device, transformers.AutoModel, **SIZES, image_size=32, patch_size=4)
    batch = {"pixel_values": torch.randn(2, 3, 32, 32, device=device)}, torch.ones(1, device=device)
    assert_same(*(results_of(model, *batch) for model in models))


def test_a_users_mask_and_an_overlay_are_kept(device):
    models = pair_of("llama", device)
    inputs, kept = batch_of("none", device)
    hidden = torch.rand(2, 1, LENGTH, LENGTH, device=device) < 0.5

    def with_mask(model, mask):
        return results_of(model, inputs | {"attention_mask": mask}, kept)

    assert_same(*(with_mask(model, hidden * torch.finfo().min) for model in models))

    def overlaid(model):
        return transformers.masking_utils.create_causal_mask(
            *(model.config, torch.ones(2, LENGTH, 1, device=device), None, None),
            or_mask_function=lambda _batch, _head, query, key: (query < 9) & (key < 9),
        )

    assert_same(*(with_mask(model, overlaid(model)) for model in models))


def test_the_weights_are_refused_by_name(device):
    with pytest.raises(ValueError, match="does not support output_attentions"):
        pair_of("llama", device)[0](**batch_of("none", device)[0], output_attentions=True)


@pytest.mark.parametrize("way", ["left", "packed"])
def test_a_compiled_model_has_one_graph(cuda, way):
    ours, eager = pair_of("mistral", cuda)
    ours.compile(fullgraph=True)
    batch = batch_of(way, cuda)
    assert_same(results_of(ours, *batch), results_of(eager, *batch))


def test_generate_compiles_its_steps_into_cuda_graphs(cuda):
    ours, eager = pair_of("llama", cuda)
    prompt, _ = batch_of("left", cuda)
    whole = transformers.CompileConfig(fullgraph=True)
    compiled = generated(ours, prompt, cache_implementation="static", compile_config=whole)
    assert_same([compiled], [generated(eager, prompt)])


@pytest.mark.parametrize("way", ["left", "packed"])
@pytest.mark.parametrize("kind", DECODERS)
def test_autocast_is_as_exact_as_eager(cuda, kind, way):
    models = pair_of(kind, cuda)
    batch = batch_of(way, cuda)
    exact = results_of(models[1], *batch)
    with torch.autocast("cuda", torch.bfloat16):
        ours, usual = (results_of(model, *batch) for model in models)

    @torch.no_grad()
    def error(results):
        return math.hypot(*((a - b).norm() / b.norm() for a, b in zip(results, exact, strict=True)))

    assert error(ours) <= 2 * error(usual)


def test_real_weights_give_eagers_text_and_logits(cuda):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
        ours = transformers.AutoModelForCausalLM.from_pretrained(
            name, attn_implementation="opforge", dtype=torch.float32
        )
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    eager = copy.deepcopy(ours.to(cuda))
    eager.set_attn_implementation("eager")
    texts = ["The capital of France is", "One, two, three, four. " * 12 + "One, two,"]
    prompt = tokenizer(texts, padding=True, return_tensors="pt").to(cuda)
    exact = generated(eager, prompt)
    assert_same([generated(ours, prompt)], [exact])
    assert tokenizer.decode(exact[0].argmax(-1)) == " Paris three"

    mine, usual = (generated(model.bfloat16(), prompt)[:2] for model in (ours, eager))
    assert (mine - exact[:2]).norm() <= 2 * (usual - exact[:2]).norm()
