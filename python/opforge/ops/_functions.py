"""What the modules that DeepSpeed loads share."""

from opforge import _native


def require_host(batch: _native.Batch, name: str) -> None:
    if batch.devices != [_native.ON_HOST]:
        raise ValueError(f"{name} is on a GPU, and this op runs on the CPU")
