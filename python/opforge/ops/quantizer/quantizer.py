"""DeepSpeed's wrapper for fake quantization."""

from torch import Tensor

from opforge.ops.quantizer import _functions

__all__ = ["ds_quantizer"]


def ds_quantizer(
    input: Tensor,
    groups: int = 1,
    bit_num: int = 8,
    sr: bool = False,
    asym: bool = False,
) -> Tensor:
    """Round each of ``groups`` equal slices to ``bit_num`` bits, in place, and return ``input``.

    ``sr`` rounds stochastically, by torch's generator. ``asym`` counts the levels from each
    group's minimum.
    """
    return _functions.fake_quantize(input, groups, bit_num, bool(sr), bool(asym))
