"""Takes the place of Hugging Face's loop for greedy search and sampling."""

import contextlib
import logging
from typing import Any

import torch
from torch import Tensor

from opforge._declared import draw_seed
from opforge.transformers._generation.fitness import check_model
from opforge.transformers._generation.request import Request, read_request
from opforge.transformers._generation.run import Run
from opforge.transformers._generation.weights import Members, UnsupportedError

_log = logging.getLogger("opforge")

#: A run has a cache for at least so many new tokens. The next reads all tokens again as its prompt.
RUN_TOKENS = 4096


def _positions_of(model: Any) -> int | None:
    has_table = model._family.layout in ("gpt2", "opt")
    return model.config.max_position_embeddings if has_table else None


def check_prompts(model: Any, prompts: Tensor, mask: Tensor | None) -> None:
    """PyTorch would fail in a kernel, after which the GPU is of no use to this process."""
    if prompts.dim() != 2 or prompts.numel() == 0:
        return
    positions, length = _positions_of(model), prompts.shape[1]
    if positions is not None and length > positions:
        length = length if mask is None else int(mask.sum(-1).max())
        if length > positions:
            raise ValueError(f"the prompt has {length} tokens, and the model takes {positions}")
    words = getattr(model.get_input_embeddings(), "num_embeddings", model.config.vocab_size)
    least, greatest = (int(each) for each in prompts.cpu().aminmax())
    if least < 0 or greatest >= words:
        token = least if least < 0 else greatest
        raise ValueError(f"the prompt has the token {token}, and the vocabulary has {words}")


def _end_of_run(model: Any, request: Request, length: int) -> int:
    end = min(request.max_length, length + max(RUN_TOKENS, length // 4))
    if (positions := _positions_of(model)) is not None:
        end = min(end, positions + 1)
    rope = getattr(model.config, "rope_parameters", None) or {}
    if "dynamic" in rope.get("rope_type", "") and request.max_length > end:
        raise UnsupportedError("its rotary frequencies may change at every step")
    if rope.get("rope_type") == "longrope":
        # Phi3 reads all its tokens again when it changes to the frequencies for long texts.
        short = rope["original_max_position_embeddings"]
        if length <= short < request.max_length - 1:
            if model._family.prefix != "Phi3":
                raise UnsupportedError("its rotary frequencies would change on the way")
            end = min(end, short + 1)
    return end


class _Progress:
    """Follows the tokens, and says when all sequences have stopped."""

    def __init__(self, request: Request, prompts: Tensor, streamer: Any) -> None:
        self._request, self._streamer = request, streamer
        self._has_stopped = [False] * len(prompts)
        self._columns: list[list[int]] = []
        #: For the criteria, on the device of the caller's prompts.
        self._so_far = prompts
        #: What they say of the last column, and the event after which that is on the CPU.
        self._verdict: tuple[Tensor | None, Any] | None = None

    def follow(self, run: Run) -> bool:
        with contextlib.closing(run.columns()) as columns:
            for column in columns:
                # The criteria's answer is read only now, when another step is queued after them.
                if self._settle():
                    return True
                self._add(run.tokens[:, column].tolist())
                if not self._request.criteria and self._settle():
                    return True
        return self._settle()

    def length(self) -> int:
        return self._request.prompts.shape[1] + len(self._columns)

    def tokens(self) -> Tensor:
        return torch.cat([self._request.prompts, torch.tensor(self._columns, device="cpu").T], 1)

    def _add(self, tokens: list[int]) -> None:
        request, stopped = self._request, self._has_stopped
        if request.pad_token is not None:
            tokens = [request.pad_token if s else t for t, s in zip(tokens, stopped, strict=True)]
        if any(t < 0 and not s for t, s in zip(tokens, stopped, strict=True)):
            raise RuntimeError(
                "the model's logits are not finite; in fp16 they may have overflowed"
            )
        self._columns.append(tokens)
        self._verdict = None, None
        if request.criteria:
            device = self._so_far.device
            column = torch.tensor(tokens, device="cpu")[:, None].to(device, non_blocking=True)
            self._so_far = torch.cat([self._so_far, column], 1)
            stops = request.criteria(self._so_far, None).to("cpu", non_blocking=True)
            is_queued = device.type == "cuda"
            self._verdict = (
                stops,
                torch.cuda.current_stream(device).record_event() if is_queued else None,
            )

    def _settle(self) -> bool:
        """Stream the last column if that is still to do, and return whether it ends the text."""
        if self._verdict is None:
            return False
        (stops, event), self._verdict = self._verdict, None
        tokens = self._columns[-1]
        if self._streamer is not None:
            self._streamer.put(torch.tensor(tokens, device="cpu"))
        if event is not None:
            event.synchronize()
        found = [False] * len(tokens) if stops is None else stops.tolist()
        self._has_stopped = [
            before or stop or token in self._request.end_tokens
            for before, stop, token in zip(self._has_stopped, found, tokens, strict=True)
        ]
        return all(self._has_stopped) or self.length() == self._request.max_length


def generate(
    model: Any,
    prompts: Tensor,
    processors: Any,
    criteria: Any,
    config: Any,
    streamer: Any,
    inputs: Members,
) -> Tensor | None:
    """Return the prompts with their new tokens, or None if Hugging Face's own loop must do that."""
    with contextlib.ExitStack() as stack:
        try:
            request = read_request(prompts, processors, criteria, config, inputs)
            check_model(model)
            weight = model.get_input_embeddings().weight
            stack.enter_context(torch.cuda.device(weight.device))
            if config.do_sample:
                request.sampling["seed"] = int(draw_seed(weight))
            run = Run(
                model,
                request,
                request.prompts,
                _end_of_run(model, request, request.prompts.shape[1]),
            )
        except (UnsupportedError, torch.cuda.OutOfMemoryError) as reason:
            _log.info("generate takes Hugging Face's own loop: %s", reason)
            return None
        progress = _Progress(request, prompts, streamer)
        while not progress.follow(run):
            del run
            end = _end_of_run(model, request, progress.length())
            if end <= progress.length():
                raise ValueError(
                    f"the text has not ended after the model's {end - 1} positions; "
                    "lower max_new_tokens"
                )
            run = Run(model, request, progress.tokens(), end)
    if streamer is not None:
        streamer.end()
    return torch.cat([request.margin, progress.tokens()], 1).to(prompts.device)
