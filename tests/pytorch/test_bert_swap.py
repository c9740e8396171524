"""The fused layer inside a Hugging Face BERT."""

import copy
import math
import pickle
import runpy
from pathlib import Path

import pytest
import torch
from opforge.ops.transformer import fuse_bert_layers, hugging_face_state_dict

SENTENCES = [
    "Yes.",
    "The kernel is compiled once, and every later run finds it in the cache.",
    "A river that floods each spring leaves good soil behind, so farms line both its banks. " * 9,
]


def small_bert(**fields):
    from transformers import BertConfig, BertForMaskedLM

    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = BertForMaskedLM(BertConfig(vocab_size=100, intermediate_size=128, **(sizes | fields)))
    with torch.no_grad():
        for each in model.parameters():
            each.add_(torch.randn_like(each), alpha=0.05)
    return model.eval()


def test_the_weights_come_back_as_they_went_in():
    model = small_bert()
    model.bert.encoder.layer[0].requires_grad_(False)
    before = copy.deepcopy(model.state_dict())
    after = hugging_face_state_dict(copy.deepcopy(fuse_bert_layers(model)))
    assert after.keys() == before.keys()
    assert all(torch.equal(after[name], before[name]) for name in before)
    small_bert().load_state_dict(after)
    frozen, trained = (
        {each.requires_grad for each in layer.parameters()} for layer in model.bert.encoder.layer
    )
    assert (frozen, trained) == ({False}, {True})


def test_what_a_swapped_model_saves_and_loads_is_hugging_faces(tmp_path):
    original, model = small_bert(), pickle.loads(pickle.dumps(fuse_bert_layers(small_bert())))
    model = copy.deepcopy(model)
    model.load_state_dict(original.state_dict())
    model.save_pretrained(tmp_path)
    loaded = type(original).from_pretrained(tmp_path)
    torch.testing.assert_close(loaded.state_dict(), original.state_dict(), rtol=0, atol=0)


def test_each_layer_follows_its_own_modules():
    first, second = small_bert(), small_bert(num_attention_heads=8, hidden_act="gelu_new")
    second.bert.encoder.layer[1].attention.self.dropout.p = 0
    wrapper = fuse_bert_layers(torch.nn.ModuleList([first, second]))
    configs = [layer.fused.config for model in wrapper for layer in model.bert.encoder.layer]
    assert [(each.heads, each.exact_gelu, each.attn_dropout_ratio) for each in configs[1:]] == [
        (2, True, 0.1),
        (8, False, 0.1),
        (8, False, 0),
    ]


def test_a_padding_mask_reaches_the_layers_with_no_row_for_each_query():
    model = small_bert()
    ids, padding = torch.ones(1, 3).long(), torch.tensor([[1, 1, 0]])
    model(ids, padding, output_hidden_states=True)
    fuse_bert_layers(model)
    masks = []
    for layer in model.bert.encoder.layer:
        layer.fused.forward = lambda x, mask: masks.append(mask) or x
    model(ids, padding)
    model.bert(ids, padding)
    assert [mask.tolist() for mask in masks] == 4 * [[[[[0, 0, -math.inf]]]]]


class Adapted(torch.nn.Linear):
    pass


@pytest.mark.parametrize(
    ("fields", "change", "message"),
    [
        ({"is_decoder": True}, id, "is_decoder is True"),
        ({"hidden_act": "relu"}, id, "hidden_act is 'relu'"),
        ({"attn_implementation": "flex_attention"}, id, "needs 'eager' or 'sdpa'"),
        ({}, lambda part: setattr(part, "key", Adapted(64, 64)), "Adapted at attention.self.key"),
        ({}, lambda part: part.register_forward_hook(print), "hook on attention.self"),
        ({}, lambda part: part.key.requires_grad_(False), "only some are frozen"),
    ],
)
def test_what_the_layer_cannot_do_is_refused_and_left_alone(fields, change, message):
    model = small_bert(**fields)
    change(model.bert.encoder.layer[1].attention.self)
    names = list(model.state_dict())
    with pytest.raises(ValueError, match=message):
        fuse_bert_layers(model)
    assert list(model.state_dict()) == names


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_hidden_states_and_gradients_are_hugging_faces(cuda, attention):
    model = small_bert(attn_implementation=attention).to(cuda)
    ids = torch.randint(100, (2, 50), device=cuda)
    mask = (torch.arange(50, device=cuda) < torch.tensor([[50], [21]], device=cuda)).long()

    def results():
        out = model(ids, mask, labels=ids, output_hidden_states=True)
        table = model.bert.embeddings.position_embeddings.weight
        return [*out.hidden_states, *torch.autograd.grad(out.loss, table)]

    expected = results()
    fuse_bert_layers(model)
    torch.testing.assert_close(results(), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_a_real_checkpoint_gives_hugging_faces_hidden_states(cuda, dtype):
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    try:
        tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    batch = tokenizer(SENTENCES, padding=True, return_tensors="pt").to(cuda)
    model.to(cuda, dtype)

    @torch.no_grad()
    def states(model):
        return torch.stack(model(**batch, output_hidden_states=True).hidden_states[1:])

    exact, usual = states(copy.deepcopy(model).double()), states(model)
    ours = states(fuse_bert_layers(model))
    error, theirs = ((each - exact).abs().max() for each in (ours, usual))
    print(f"{error:.3g} off float64, where Hugging Face is {theirs:.3g} off")
    assert error <= 2 * theirs


def test_the_example_trains_along_pytorchs_loss_curve(cuda):
    example = runpy.run_path(Path(__file__).parents[2] / "examples/train_bert.py")
    assert example["actual"][-10:].mean() < 0.7 * example["actual"][0]


def other_encoder(kind):
    import transformers

    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 100}
    sizes |= {"hidden_dim" if kind == "distilbert" else "intermediate_size": 128, "image_size": 48}
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **sizes))
    with torch.no_grad():
        for each in model.parameters():
            each.add_(torch.randn_like(each), alpha=0.05)
    return model.eval()


OTHER_ENCODERS = ["roberta", "xlm-roberta", "distilbert", "vit"]


@pytest.mark.parametrize("kind", OTHER_ENCODERS)
def test_other_encoders_save_and_load_under_their_own_names(kind, tmp_path):
    original = other_encoder(kind)
    model = pickle.loads(pickle.dumps(fuse_bert_layers(other_encoder(kind))))
    assert sum(name.endswith("fused.attn_qkvw") for name in model.state_dict()) == 2
    model.load_state_dict(original.state_dict())
    model.save_pretrained(tmp_path)
    loaded = type(original).from_pretrained(tmp_path)
    torch.testing.assert_close(loaded.state_dict(), original.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("kind", OTHER_ENCODERS)
def test_other_encoders_keep_their_results(cuda, kind):
    model = other_encoder(kind).to(cuda)
    mask = (torch.arange(50, device=cuda) < torch.tensor([[50], [21]], device=cuda)).long()
    ids, pixels = (
        torch.randint(2, 100, (2, 50), device=cuda),
        torch.randn(2, 3, 48, 48, device=cuda),
    )

    def results():
        out = model(*([pixels] if kind == "vit" else [ids, mask]), output_hidden_states=True)
        first = next(model.embeddings.parameters())
        return [*out.hidden_states, *torch.autograd.grad(out[0].sin().mean(), first)]

    expected = results()
    fuse_bert_layers(model)
    torch.testing.assert_close(results(), expected)


def test_distilberts_dropout_spares_the_attentions_output(cuda):
    model = other_encoder("distilbert").to(cuda)
    block = model.transformer.layer[0]
    block.attention.dropout.p = 0
    for each in block.ffn.lin2.parameters():
        each.detach().zero_()
    x = torch.randn(2, 9, 64, device=cuda)
    expected = block(x)
    fuse_bert_layers(model)
    assert block.fused.config.hidden_dropout_ratio == 0.1
    torch.testing.assert_close(block.train()(x), expected)
