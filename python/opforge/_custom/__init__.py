"""``opforge.custom_op``: users' kernels as ops of PyTorch's."""
