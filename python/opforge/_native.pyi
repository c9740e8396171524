from collections.abc import Callable, Sequence
from typing import Any, overload

from torch import Tensor, UntypedStorage

_Describe = Callable[[str, int], str] | None

CLIP_WORKSPACE_FLOATS: int
ON_HOST: int

def version() -> str: ...
def report_json(arch: object, /) -> str: ...
def obstacle(op: str, /) -> str | None: ...

class Batch:
    @property
    def devices(self) -> list[int]: ...

def measure_gradients(
    batches: Sequence[Batch],
    device: int,
    max_norm: float,
    grad_scale: Tensor | None,
    workspace: Tensor,
) -> None: ...

class AdamOptions:
    def __init__(
        self,
        lr: float,
        beta1: float,
        beta2: float,
        eps: float,
        weight_decay: float,
        adamw: bool,
        bias_correction: bool,
    ) -> None: ...

class StateCursor:
    def __init__(self, state: dict[Any, Any], /) -> None: ...

class AdamBatch(Batch):
    @overload
    def __init__(
        self,
        params: list[Tensor],
        states: StateCursor,
        with_masters: bool,
        new_state: Callable[[Tensor], dict[str, Any]],
        make_counter: Callable[[Tensor, dict[str, Any]], Tensor] | None,
        describe: _Describe,
    ) -> None: ...
    @overload
    def __init__(
        self,
        params: list[Tensor],
        grads: list[Tensor],
        exp_avgs: list[Tensor],
        exp_avg_sqs: list[Tensor],
        step: int,
        describe: _Describe,
    ) -> None: ...
    def step(
        self,
        device: int,
        options: AdamOptions,
        lr: Tensor | None = None,
        grad_scale: Tensor | None = None,
        skip: Tensor | None = None,
    ) -> None: ...
    def rollback(self, options: AdamOptions, /) -> None: ...
    def commit(self) -> None: ...

class LambOptions:
    def __init__(
        self,
        lr: float,
        beta1: float,
        beta2: float,
        eps: float,
        weight_decay: float,
        eps_inside_sqrt: bool,
        bias_correction: bool,
        min_coeff: float,
        max_coeff: float,
        scale: float,
    ) -> None: ...

class LambBatch(Batch):
    def __init__(
        self,
        params: list[Tensor],
        grads: list[Tensor],
        exp_avgs: list[Tensor],
        exp_avg_sqs: list[Tensor],
        steps: list[int],
        copies: list[Tensor | None],
        describe: _Describe,
    ) -> None: ...
    def workspace_floats(self, device: int, /) -> int: ...
    def step(
        self, device: int, options: LambOptions, workspace: Tensor, grad_scale: Tensor | None = None
    ) -> int: ...

class AdagradBatch(Batch):
    def __init__(
        self,
        params: list[Tensor],
        grads: list[Tensor],
        exp_avg_sqs: list[Tensor],
        describe: _Describe,
    ) -> None: ...
    def step(self, lr: float, eps: float, weight_decay: float) -> None: ...

class Kernel:
    def prepare(self, device: object) -> dict[str, Any]: ...
    def handle(self, device: object) -> int: ...

class Op:
    def name(self) -> bytes: ...
    def variants(self) -> list[str]: ...
    def outline(self) -> str: ...
    def is_file(self) -> bool: ...
    def has_manifest(self) -> bool: ...
    def kernel(self, name: str) -> Kernel: ...
    def write(self, name: str, value: object, device: object) -> None: ...
    def read(self, name: str, out: object, device: object) -> None: ...

class Launcher:
    def __init__(self, choose: Callable[..., Kernel], template_names: list[str]) -> None: ...
    def __call__(self, *arguments: Any, **keywords: Any) -> None: ...

def builtin_meant_by(name_or_path: bytes) -> str: ...
def load(
    path: bytes, include_folders: list[bytes], defines: list[str], options: list[str]
) -> Op: ...
def compile(
    name: str,
    text: bytes,
    headers: dict[str, bytes],
    include_folders: list[bytes],
    defines: list[str],
    options: list[str],
) -> Op: ...

_Strided = tuple[int, Sequence[int]]

class Layout:
    def __init__(self, blocks: int, *sizes: int) -> None: ...

class AttentionCall:
    def __init__(
        self,
        shape: Sequence[int],
        dtype: int,
        device: int,
        tensors: Sequence[_Strided],
        saved: int,
        key_bias: int,
        seed: int,
        layout: Layout | None,
        scale: float | None,
        causal: bool,
        dropout: float,
        /,
    ) -> None: ...

class Attention:
    def forward(self, call: AttentionCall, /) -> None: ...
    def backward(
        self, call: AttentionCall, gradients: Sequence[_Strided], workspace: int, scores: int, /
    ) -> None: ...
    def multiply(
        self, layout: Layout, dtype: int, device: int, tensors: Sequence[_Strided], /, *how: int
    ) -> None: ...
    def softmax(
        self,
        layout: Layout,
        dtype: int,
        device: int,
        tensors: Sequence[int],
        terms: Sequence[_Strided],
        batch: int,
        scale: float,
        /,
    ) -> None: ...

class LayerShape:
    def __init__(self, sizes: Sequence[int], dtype: int, /, *switches: bool) -> None: ...
    def saved_bytes(self) -> int: ...
    def forward_workspace_bytes(self) -> int: ...
    def backward_workspace_bytes(self, may_overwrite_saved: bool, /) -> int: ...

class LayerOptions:
    def __init__(
        self,
        device: int,
        key_bias: int,
        mask: _Strided,
        seed: int,
        layout: Layout | None,
        causal: bool,
        exact_gelu: bool,
        /,
        *rates: float,
    ) -> None: ...

class TransformerLayer:
    def forward(
        self,
        shape: LayerShape,
        options: LayerOptions,
        inputs: Sequence[int],
        saved: int,
        workspace: int,
        output: int,
        /,
    ) -> None: ...
    def backward(
        self,
        shape: LayerShape,
        options: LayerOptions,
        inputs: Sequence[int],
        saved: int,
        workspace: int,
        of_output: int,
        gradients: Sequence[int],
        may_overwrite_saved: bool,
        /,
    ) -> None: ...

_Feedback = tuple[Tensor, float] | None

def fake_quantize(
    values: Tensor, groups: int, bits: int, stochastic: bool, asymmetric: bool, /
) -> None: ...
def quantize(values: Tensor, groups: int, bits: int, quant_type: int, /) -> list[Tensor]: ...
def swizzle_quant(
    values: Tensor,
    feedback: _Feedback,
    groups: int,
    bits: int,
    quant_type: int,
    stages: int,
    nodes: int,
    devices: int,
    /,
) -> list[Tensor]: ...
def quantized_reduction(
    codes: Tensor,
    params: Tensor,
    feedback: _Feedback,
    in_groups: int,
    out_groups: int,
    bits: int,
    quant_type: int,
    devices: int,
    /,
) -> list[Tensor]: ...
def dequantize(
    codes: Tensor, params: Tensor, groups: int, bits: int, quant_type: int, dtype: int, /
) -> Tensor: ...
def dequantize_unsigned(
    codes: Tensor,
    scales: Tensor,
    minimums: Tensor,
    groups: int,
    group_size: int,
    bits: int,
    /,
) -> Tensor: ...

_Bytes = tuple[int, int]

class PendingTransfer:
    def wait(self) -> None: ...

class AsyncIo:
    def __init__(self, block_size: int, queue_depth: int, threads: int, /) -> None: ...
    def start(
        self,
        owner: object,
        writes: bool,
        memory: _Bytes,
        path: bytes,
        descriptor: int,
        offset: int,
        /,
    ) -> PendingTransfer: ...

class StorageHold:
    def __init__(self, storage: UntypedStorage, /) -> None: ...
    @property
    def is_effective(self) -> bool: ...

def bump_version(tensor: Tensor, /) -> None: ...
def lock_in_memory(memory: _Bytes, /) -> None: ...
def unlock_in_memory(memory: _Bytes, /) -> None: ...
def concatenate(destination: int, parts: Sequence[_Bytes], /) -> None: ...
