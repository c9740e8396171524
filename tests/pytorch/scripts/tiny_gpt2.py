"""A small GPT-2, and sequences that it can learn: each counts upwards by a stride of its own."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel

VOCABULARY = 128
BATCH = 16


def make_model(width=64):
    torch.manual_seed(0)
    no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    config = GPT2Config(
        vocab_size=VOCABULARY,
        n_positions=32,
        n_embd=width,
        n_layer=2,
        n_head=4,
        bos_token_id=0,
        eos_token_id=0,
        **no_dropout,
    )
    return GPT2LMHeadModel(config)


def make_sequences(count):
    generator = torch.Generator().manual_seed(1)
    starts = torch.randint(VOCABULARY, (count, 1), generator=generator)
    strides = torch.randint(1, 4, (count, 1), generator=generator)
    return (starts + strides * torch.arange(32)) % VOCABULARY


def train_beside_adamw(engine, hyper, steps=100):
    """Return the losses of DeepSpeed's engine, and of a new model like it under torch's AdamW."""
    plain_model = make_model(engine.module.config.n_embd).to(engine.device)
    plain = torch.optim.AdamW(plain_model.parameters(), **hyper)
    result = {"losses": [], "reference": []}
    for batch in make_sequences(steps * BATCH).to(engine.device).split(BATCH):
        loss = engine(batch, labels=batch).loss
        engine.backward(loss)
        engine.step()
        plain_loss = plain_model(batch, labels=batch).loss
        plain_loss.backward()
        plain.step()
        plain.zero_grad()
        result["losses"].append(loss.item())
        result["reference"].append(plain_loss.item())
    return result
