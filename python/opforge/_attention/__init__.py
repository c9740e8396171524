"""``opforge.attention``, ``opforge.Layout`` and DeepSpeed's unfused steps. They import torch."""
