"""What the builder loads. DeepSpeed's functions are private to its layer, which ours replaces."""

__all__: list[str] = []
