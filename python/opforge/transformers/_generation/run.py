"""One native generation, which the host keeps supplied with steps."""

import functools
from collections.abc import Callable, Generator, Iterator
from typing import Any

import torch
from torch import Tensor

from opforge import _native
from opforge.transformers._generation.layouts import describe
from opforge.transformers._generation.request import Request
from opforge.transformers._generation.weights import UnsupportedError, Weights

#: So many steps are queued, and the GPU goes on with them while the host looks at a token.
_AHEAD = 4


class Run:
    """Continues `prompts` up to `max_length`. Its device must be the current one.

    It raises UnsupportedError before it has queued anything.
    """

    def __init__(self, model: Any, request: Request, prompts: Tensor, max_length: int) -> None:
        self._weights = Weights(model.get_input_embeddings().weight)
        device = self._weights.device
        batch, self._length = prompts.shape
        described = describe(model, self._weights, max_length - 2)
        vocabulary = described["vocabulary"]
        settings = {
            "batch": batch,
            "prompt_length": self._length,
            "max_length": max_length,
            "min_length": min(request.min_length, max_length),
            "sampling": request.sampling,
            "end_tokens": [each for each in request.end_tokens if 0 <= each < vocabulary],
            "pad_token": request.pad_token,
            "device": device.index,
        }
        try:
            self._plan = _native.GenerationPlan(described, settings)
        except ValueError as error:
            raise UnsupportedError(error) from error
        self._padding = request.padding.to(device)
        self._workspace = torch.empty(self._plan.workspace_bytes, dtype=torch.uint8, device=device)
        self.logits = torch.empty(
            batch, -(-vocabulary // 8) * 8, dtype=torch.float32, device=device
        )
        #: The kernels write each token here themselves, so no copy comes between two steps.
        self.tokens = torch.empty(
            batch, max_length, dtype=torch.int64, device="cpu", pin_memory=True
        )
        self.tokens[:, : self._length] = prompts

    def columns(self, ahead: int = _AHEAD) -> Generator[int, None, None]:
        """Yield the index of each new column of `tokens`, once it is there. Close it after use."""
        stream = torch.cuda.current_stream()
        tensors = {
            "tokens": self.tokens,
            "padding": self._padding,
            "logits": self.logits,
            "workspace": self._workspace,
        }
        events = [torch.cuda.Event() for _ in range(ahead)]  # type: ignore[no-untyped-call]
        end, queued = self.tokens.shape[1], self._length
        try:
            addresses = {name: tensor.data_ptr() for name, tensor in tensors.items()}
            steps = _steps_of(self._plan.start(addresses, stream.cuda_stream), stream)
            for column in range(self._length, end):
                while queued < min(column + ahead, end):
                    next(steps)
                    events[queued % ahead].record(stream)
                    queued += 1
                events[column % ahead].synchronize()
                yield column
        finally:
            # PyTorch does not know that queued steps will write to the pinned memory.
            stream.synchronize()


def _steps_of(generation: _native.Generation, stream: torch.cuda.Stream) -> Iterator[None]:
    """Queue a step for each item. The first is not captured: cuBLASLt loads its kernels then."""
    step: Callable[[], None] = functools.partial(generation.step, stream.cuda_stream)
    step()
    yield
    if not generation.is_fused:
        graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()  # type: ignore[no-untyped-call]
        with torch.cuda.stream(side):
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                generation.step(side.cuda_stream)
            finally:
                graph.capture_end()
        step = graph.replay
    while True:
        step()
        yield
