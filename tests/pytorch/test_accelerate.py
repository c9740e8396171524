"""opforge.accelerate against the same model without it.

On the CPU, plain PyTorch takes the kernels' place, which checks all that lies between them.
"""

import copy
import pickle
from pathlib import Path

import accelerated
import opforge
import pytest
import torch
import transformers
from accelerated import FAMILIES, batch_of, model_of
from opforge.ops.adam import FusedAdam
from opforge.transformers._logits import PendingLogits


@pytest.fixture
def device(device, monkeypatch):
    if device == "cpu":
        accelerated.stand_in(monkeypatch.setattr)
    return device


def pair_of(device, family="llama", **changes):
    plain = model_of(family, **changes).to(device)
    ours = copy.deepcopy(plain)
    opforge.accelerate(ours)
    return ours, plain


def results_of(model, batch, autocast=None):
    with torch.autocast("cuda", autocast, enabled=autocast is not None):
        loss = model(**batch).loss
    model.zero_grad()
    loss.backward()
    gradients = {name: each.grad for name, each in model.named_parameters() if each.requires_grad}
    return {"loss": loss.detach()} | gradients


def assert_same(ours, plain, batch):
    torch.testing.assert_close(
        results_of(ours, batch), results_of(plain, batch), atol=2e-5, rtol=1e-4
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_keeps_its_loss_gradients_logits_and_tokens(device, family):
    ours, plain = pair_of(device, family)
    batch = batch_of(device)
    assert_same(ours, plain, batch)
    outputs = [model(**batch, output_hidden_states=True) for model in (ours, plain)]
    assert isinstance(dict.get(outputs[0], "logits"), PendingLogits)
    assert list(outputs[0]) == list(outputs[1])
    torch.testing.assert_close(
        *((each.logits[1], each.hidden_states[1][1]) for each in outputs), atol=1e-4, rtol=1e-4
    )
    for model in (ours, plain):
        model.config.output_router_logits = False
    prompt = batch["input_ids"][:, :30]
    assert torch.equal(
        *(model.eval().generate(prompt, max_new_tokens=4) for model in (ours, plain))
    )


@pytest.mark.parametrize("way", ["bf16", "autocast"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_error_is_within_twice_plain_pytorchs(cuda, family, way):
    models = [model.bfloat16() for model in pair_of(cuda, family)]
    exact = copy.deepcopy(models[1]).double()
    if way == "autocast":
        models = [model.float() for model in models]
    errors = []
    # One batch's loss, or one bias's gradient, may be close by luck.
    for _ in range(8):
        batch = batch_of(cuda)
        right = results_of(exact, batch)
        found = [
            results_of(model, batch, torch.bfloat16 if way == "autocast" else None)
            for model in models
        ]
        errors.append(
            [[(each[name] - right[name]).norm().item() for name in right] for each in found]
        )
    ours, plain = torch.tensor(errors).square().sum(0).sqrt()
    ratios = dict(zip(right, ours / plain, strict=True))
    if family == "opt":
        # With no rotation, the keys' bias has no effect. Its gradient is 0, and all else is noise.
        ratios = {name: each for name, each in ratios.items() if not name.endswith("k_proj.bias")}
    assert [name for name, ratio in ratios.items() if not ratio <= 2] == []


@pytest.mark.parametrize("family", FAMILIES)
def test_every_module_of_a_family_is_recognised(family):
    account = opforge.accelerate(model_of(family))
    assert all("experts" in reason for reason in account.left.values())
    assert bool(account.left) == (family in ("mixtral", "qwen3_moe"))
    assert "attention" in account.replaced.values()
    assert account.replaced[""].startswith("output projection with its loss")
    kinds = {"gpt_neox": 3, "opt": 3, "gpt2": 4, "mixtral": 5}
    assert len(set(account.replaced.values())) == kinds.get(family, 6)


def test_parameters_and_checkpoints_are_unchanged(tmp_path):
    model = model_of()
    before = dict(model.named_parameters())
    model.save_pretrained(tmp_path / "plain")
    account = opforge.accelerate(model)
    assert opforge.accelerate(model) == account
    assert "Replaced model.layers.*.mlp (2): gated activation" in str(account)
    assert all(before[name] is each for name, each in model.named_parameters())
    pickle.loads(pickle.dumps(model)).save_pretrained(tmp_path / "ours")
    for path in (tmp_path / "plain").iterdir():
        assert path.read_bytes() == (tmp_path / "ours" / path.name).read_bytes()


def test_what_it_does_not_fully_recognise_is_left_alone(device):
    plain = model_of(hidden_act="relu").to(device)
    first, second = plain.model.layers
    first.self_attn.extra = torch.nn.Identity()
    second.input_layernorm.__class__ = type("Own", (type(second.input_layernorm),), {})
    second.post_attention_layernorm.forward = torch.tanh
    ours = copy.deepcopy(plain)
    left = opforge.accelerate(ours).left
    assert "ReLU" in left["model.layers.0.mlp"]
    assert "extra" in left["model.layers.0.self_attn"]
    assert "subclass" in left["model.layers.1.input_layernorm"]
    assert "forward has been replaced" in left["model.layers.1.post_attention_layernorm"]
    for model in (ours, plain):
        model.model.layers[1].post_attention_layernorm.requires_grad_(False)
    assert_same(ours, plain, batch_of(device))


def test_a_patched_loss_or_rotary_embedding_is_respected(monkeypatch):
    monkeypatch.setitem(transformers.loss.loss_utils.LOSS_MAPPING, "ForCausalLM", print)
    monkeypatch.setattr(transformers.models.llama.modeling_llama, "apply_rotary_pos_emb", print)
    left = opforge.accelerate(model_of()).left
    assert "loss function" in left[""]
    assert "apply_rotary_pos_emb" in left["model.layers.0.self_attn"]


def test_a_model_from_the_same_config_is_not_changed():
    first = model_of()
    second = type(first)(first.config)
    opforge.accelerate(first)
    assert second.config._attn_implementation == "eager"
    assert first.config is first.model.layers[0].self_attn.config
    assert first.config._attn_implementation == "opforge"


def test_an_unknown_model_is_left_with_a_warning():
    with pytest.warns(UserWarning, match="LayerNorm is of none of the families Llama"):
        assert not opforge.accelerate(torch.nn.LayerNorm(4)).replaced
    with pytest.raises(TypeError, match="not str"):
        opforge.accelerate("gpt2")


def test_a_hook_sees_what_it_saw_before(device):
    seen = []
    for model in pair_of(device):
        seen.append({})
        for name, module in model.named_modules():
            if name.endswith(("norm", "k_proj", "down_proj", "lm_head", "0.mlp.act_fn")):
                module.register_forward_hook(
                    lambda _, given, out, name=name: seen[-1].update({name: (given, out)})
                )
        tokens = torch.arange(1, 41, device=device)[None]
        model(tokens, labels=tokens)
    torch.testing.assert_close(*seen, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "more", [{"num_items_in_batch": torch.tensor(300)}, {"ignore_index": 5}, {"shift_labels": 0}]
)
def test_the_loss_takes_trainers_keywords(device, more):
    batch = batch_of(device) | more
    batch["labels"] = batch["labels"].clamp(min=5)
    if "shift_labels" in more:
        batch["shift_labels"] = batch["labels"].flip(1)
    batch["attention_mask"] = None
    assert_same(*pair_of(device), batch)


def test_logits_are_computed_once_and_never_from_changed_weights(device):
    ours, plain = pair_of(device)
    batch = batch_of(device)
    out = ours(**batch)
    assert out[0] is out.loss
    assert dict.get(out, "logits")._logits is None
    assert out.logits is out["logits"] is out[1] is out.get("logits") is out.to_tuple()[1]
    assert out.logits.requires_grad
    with torch.no_grad():
        assert dict(ours(**batch).items())["logits"].shape == plain(**batch).logits.shape
    assert isinstance(ours(**batch, return_dict=False)[1], torch.Tensor)
    out = ours(**batch)
    ours.lm_head.weight.data.mul_(2)
    with pytest.raises(RuntimeError, match="read them before the optimizer's step"):
        out.logits  # noqa: B018


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(device, reentrant):
    ours, plain = pair_of(device)
    ours.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert_same(ours, plain, batch_of(device))


@pytest.mark.parametrize("is_first", [False, True])
def test_lora_before_or_after(device, is_first):
    import peft

    def adapted(model):
        torch.manual_seed(1)
        targets = ["q_proj", "v_proj", "down_proj"]
        return peft.get_peft_model(
            model, peft.LoraConfig(target_modules=targets, init_lora_weights=False)
        )

    plain = model_of().to(device)
    ours = copy.deepcopy(plain)
    ours = ours if is_first else adapted(ours)
    assert not opforge.accelerate(ours).left
    assert_same(adapted(ours) if is_first else ours, adapted(plain), batch_of(device))


def test_the_whole_model_compiles_to_one_graph(device):
    ours, plain = pair_of(device, num_hidden_layers=1)
    batch = batch_of(device) | {
        "attention_mask": torch.ones(2, 70, device=device),
        "use_cache": False,
    }
    ours.compile(fullgraph=True, backend="eager" if device == "cpu" else "inductor")
    assert_same(ours, plain, batch)
    torch.testing.assert_close(ours(**batch).logits, plain(**batch).logits, atol=1e-4, rtol=1e-4)


def trainer_for(
    model, folder, data, kinds=(transformers.Trainer, transformers.TrainingArguments), **more
):
    settings = kinds[1](
        folder,
        max_steps=2,
        learning_rate=1e-3,
        logging_steps=1,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        use_cpu=model.device.type == "cpu",
        bf16=model.device.type == "cuda",
        save_strategy="no",
        report_to=[],
    )
    return kinds[0](model=model, args=settings, train_dataset=data, **more)


def losses_of(trainer):
    trainer.train()
    return torch.tensor([each["loss"] for each in trainer.state.log_history if "loss" in each])


def rows_of(length):
    return [
        {"input_ids": row, "labels": row} for row in torch.randint(1, 200, (8, length)).tolist()
    ]


def test_trainer_trains_without_logits_and_predicts_with_them(device, tmp_path, monkeypatch):
    data = rows_of(20)
    trainers = [trainer_for(model, tmp_path, data) for model in pair_of(device)]
    with monkeypatch.context() as patches:
        patches.delattr(PendingLogits, "get")
        torch.testing.assert_close(*map(losses_of, trainers), atol=0, rtol=5e-3)
    ours, plain = (torch.tensor(each.predict(data).predictions) for each in trainers)
    assert (ours - plain).norm() < 0.05 * plain.norm()


def test_sft_trainer_holds_no_logits(cuda, tmp_path):
    import datasets
    import tokenizers
    import trl

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"pad": 0, "end": 1}, "pad"))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="pad", eos_token="end"
    )
    data = datasets.Dataset.from_list(rows_of(1024))
    kinds = trl.SFTTrainer, trl.SFTConfig
    losses, peaks = [], []
    for model in pair_of(cuda, vocab_size=200_000):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        losses.append(
            losses_of(trainer_for(model, tmp_path, data, kinds, processing_class=tokenizer))
        )
        peaks.append(torch.cuda.max_memory_allocated() - before)
    torch.testing.assert_close(*losses, atol=0, rtol=5e-3)
    assert peaks[0] < min(1.05 * peaks[1], 2 * 1024 * 200_000 * 4)


def test_a_fine_tune_of_real_weights_follows_the_plain_one(cuda):
    """It learns the text of opforge's manual."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        plain = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16).to(
            cuda
        )
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    text = "".join(path.read_text() for path in sorted(Path(__file__).parents[2].glob("docs/*.md")))
    tokens = torch.tensor(tokenizer(text)["input_ids"], device=cuda)
    batches = tokens.unfold(0, 256, 1)[torch.randint(len(tokens) - 256, (200, 4))]

    def curve(model, **options):
        optimizer = FusedAdam(model.train().parameters(), lr=1e-4, **options)
        losses = []
        for batch in batches:
            loss = model(batch, labels=batch, use_cache=False).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.detach())
        return torch.stack(losses).view(10, -1).mean(1)

    ours = copy.deepcopy(plain)
    opforge.accelerate(ours)
    right = curve(plain, master_weights=True)
    print("plain", right.tolist())
    assert right[-1] < 0.7 * right[0]
    for option in ("master_weights", "eight_bit_state", "stochastic_rounding"):
        found = curve(copy.deepcopy(ours), **{option: True})
        print(option, found.tolist())
        torch.testing.assert_close(found, right, atol=0, rtol=0.02, msg=option)
