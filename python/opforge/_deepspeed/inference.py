"""Makes `init_inference` accelerate a model where it would inject DeepSpeed's kernels."""

import functools
import sys
from types import ModuleType
from typing import Any

from opforge._import_hook import Hook


def _is_ours(engine: Any, config: Any) -> bool:
    import torch

    parallel = config.tensor_parallel
    asks_for_more = (
        parallel.tp_size > 1
        or parallel.mpu is not None
        or config.injection_policy
        or config.checkpoint is not None
        or config.save_mp_checkpoint_path is not None
        or config.keep_module_on_host
        or config.use_triton
    )
    if not config.replace_with_kernel_inject or asks_for_more or not torch.cuda.is_available():
        return False
    if "transformers" not in sys.modules:
        return False
    from opforge.transformers._families import decoder_family_of

    return decoder_family_of(engine.module) is not None


def _replace_injection(module: ModuleType) -> None:
    engine = module.InferenceEngine
    convert, inject = engine._convert_to_dtype, engine._apply_injection_policy

    @functools.wraps(convert)
    def convert_all_but_frequencies(self: Any, config: Any) -> None:
        # In 16 bits, rotary frequencies give wrong angles within a few hundred tokens.
        parts = self.module.modules() if _is_ours(self, config) else []
        kept = [
            (part, name, buffer)
            for part in parts
            for name, buffer in part.named_buffers(recurse=False)
            if name.endswith("inv_freq")
        ]
        convert(self, config)
        for part, name, buffer in kept:
            setattr(part, name, buffer)

    @functools.wraps(inject)
    def accelerate_or_inject(self: Any, config: Any, *arguments: Any, **keywords: Any) -> None:
        if _is_ours(self, config):
            from opforge.transformers._accelerate import accelerate

            accelerate(self.module.eval())
        else:
            inject(self, config, *arguments, **keywords)

    engine._convert_to_dtype = convert_all_but_frequencies
    engine._apply_injection_policy = accelerate_or_inject


HOOKS: dict[str, Hook] = {"deepspeed.inference.engine": _replace_injection}
