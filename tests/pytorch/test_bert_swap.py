"""The fused layer inside a Hugging Face BERT."""

import copy

import pytest
import torch
from opforge.ops.transformer import fuse_bert_layers, hugging_face_state_dict


def small_bert(**fields):
    from transformers import BertConfig, BertForMaskedLM

    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = BertForMaskedLM(BertConfig(vocab_size=100, intermediate_size=128, **sizes, **fields))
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


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"is_decoder": True}, "is a decoder"), ({"hidden_act": "relu"}, "hidden_act is 'relu'")],
)
def test_what_the_layer_cannot_do_is_refused_and_left_alone(fields, message):
    model = small_bert(**fields)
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
