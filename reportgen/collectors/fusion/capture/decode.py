"""The inputs of one decode step of a Hugging Face language model."""

from collections.abc import Mapping

import torch
from torch import nn

from reportgen.collectors.fusion.capture.model import CannotRunError, on_a_copy
from reportgen.collectors.fusion.eager.blame import NameFile
from reportgen.collectors.fusion.eager.fake_copy import Example, Subject
from reportgen.collectors.fusion.eager.run import run
from reportgen.collectors.fusion.options import FusionOptions
from reportgen.errors import InputError

_CACHE_KEYWORDS = ("cache", "past_key_values", "cache_params")
_OTHER_MODELS = "for another model, return the token and its filled cache from a factory"


def decode_example(model: nn.Module, options: FusionOptions, name_file: NameFile) -> Example:
    """The model fills its own cache from a fake prompt, so sliding windows and compressed caches come out right."""
    assert options.decode is not None
    batch, context, config = options.decode.batch, options.decode.context, getattr(model, "config", None)
    if not hasattr(config, "use_cache") and not hasattr(config, "text_config"):
        raise InputError(f"`decode` needs a Hugging Face language model with a cache; {_OTHER_MODELS}")
    if getattr(config, "is_encoder_decoder", False):
        raise InputError(f"`decode` needs a model without an encoder; {_OTHER_MODELS}")

    def after_prompt(sequences: int) -> Example:
        """One new token for each sequence, and the cache that its prompt filled."""
        output = on_a_copy(Subject(model, _call(sequences, context), options, name_file), run).result
        fields = output if isinstance(output, Mapping) else {}
        if cache := {keyword: value for keyword, value in fields.items() if keyword in _CACHE_KEYWORDS}:
            return _call(sequences, 1, **cache)
        raise InputError(
            f"`decode` needs a model that returns its cache, and this one does not; {_OTHER_MODELS}"
        )

    try:
        step = after_prompt(batch)
        shapes = step.shapes
    except CannotRunError:
        if batch <= 2:
            raise
        # Routing all the prompts to experts can need more values than are worked out. The step needs few.
        single, step = after_prompt(1), after_prompt(2)
        shapes = [
            tuple(one + (two - one) * (batch - 1) for one, two in zip(*pair, strict=True))
            for pair in zip(single.shapes, step.shapes, strict=True)
        ]
    # A sliding window leaves a slice of the whole prompt's keys, which later steps no longer hold.
    sized = zip(shapes, step.tensors(), strict=True)
    return step.with_tensors(
        [torch.empty(shape, dtype=each.dtype, device="meta") for shape, (_, each) in sized]
    )


def _call(batch: int, length: int, **cache: object) -> Example:
    tokens = torch.empty(batch, length, dtype=torch.int64, device="meta")
    return Example((), {"input_ids": tokens, "use_cache": True, **cache})
