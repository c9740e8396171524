"""The parts of ``opforge.deepspeed.patch``. Each has hooks for some of DeepSpeed's modules.

Importing them imports neither DeepSpeed nor torch.
"""
