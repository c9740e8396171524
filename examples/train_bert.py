"""Trains a small BERT twice: in plain PyTorch, and with opforge's layer and FusedAdam."""

import copy
from collections.abc import Iterator

import torch
from opforge.ops.adam import FusedAdam
from opforge.ops.transformer import fuse_bert_layers
from torch import Tensor
from transformers import BertConfig, BertForMaskedLM

WORDS, HIDDEN_WORD, STEPS = 32, 0, 200


def batches() -> Iterator[dict[str, Tensor]]:
    """A sentence uses only four words, so the rest of it tells what a hidden word may be."""
    generator = torch.Generator().manual_seed(1)
    for step in range(STEPS):
        shape = (32, 30 + step % 35)
        own_words = torch.randint(1, WORDS, (shape[0], 4), generator=generator)
        words = own_words.gather(1, torch.randint(4, shape, generator=generator))
        lengths = torch.randint(20, shape[1] + 1, (shape[0], 1), generator=generator)
        present = torch.arange(shape[1]) < lengths
        hidden = present & (torch.rand(shape, generator=generator) < 0.15)
        yield {
            "input_ids": words.masked_fill(hidden, HIDDEN_WORD),
            "attention_mask": present.long(),
            "labels": words.masked_fill(~hidden, -100),
        }


def train(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> Tensor:
    losses = []
    for batch in batches():
        loss = model(**{name: each.cuda() for name, each in batch.items()}).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


# The two would not drop the same elements, so there is no dropout.
config = BertConfig.from_dict(
    {
        "vocab_size": WORDS,
        "hidden_size": 128,
        "intermediate_size": 512,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
    }
)
torch.manual_seed(0)
plain: torch.nn.Module = BertForMaskedLM(config)
fused = fuse_bert_layers(copy.deepcopy(plain.cuda()))

expected = train(plain, torch.optim.AdamW(plain.parameters(), lr=1e-3, weight_decay=0.01))
actual = train(fused, FusedAdam(fused.parameters(), lr=1e-3, weight_decay=0.01))

print("step  PyTorch  opforge")
for step in (*range(0, STEPS, 20), STEPS - 1):
    print(f"{step:4}  {expected[step]:7.4f}  {actual[step]:7.4f}")
torch.testing.assert_close(actual, expected, rtol=0, atol=1e-3)
print(f"the losses agree within {(actual - expected).abs().max():.1e}")
