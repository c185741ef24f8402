"""Recovery of the logits of a network that ends in a softmax or a sigmoid."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# The gradient of its logarithm is still finite in float32.
MIN_PROBABILITY = 1e-30


class OutputActivationHook(TorchFunctionMode):
    """Records a forward pass's last softmax or sigmoid call, except inside TorchScript."""

    def __init__(self, is_multi_label: bool = False) -> None:
        super().__init__()
        self._is_multi_label = is_multi_label
        self._last_call: tuple[str, Tensor, Tensor] | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Call `func`, and record its input and result if it is a softmax or a sigmoid."""
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name in ("softmax", "sigmoid") and args:
            self._last_call = name, args[0], result
        return result

    def get_pre_activation(self, output: Tensor) -> Tensor | None:
        """Return the input of the softmax or sigmoid that produced `output`, if one did."""
        if self._last_call is None:
            return None
        name, pre_activation, result = self._last_call
        expected_name = "sigmoid" if self._is_multi_label or output.shape[1] == 1 else "softmax"
        if name == expected_name and torch.equal(result.flatten(), output.flatten()):
            return pre_activation.reshape(output.shape)
        return None

    def to_logits(self, probabilities: Tensor) -> Tensor:
        """Return the recorded pre-activation of `probabilities`, or else their log or log-odds.

        The former is preferred because probabilities that round to 0 or 1 have no gradient.
        """
        if (logits := self.get_pre_activation(probabilities)) is not None:
            return logits
        if self._is_multi_label:
            return (
                probabilities.clamp(min=MIN_PROBABILITY).log()
                - (1 - probabilities).clamp(min=MIN_PROBABILITY).log()
            )
        if probabilities.shape[1] == 1:
            probabilities = torch.cat([1 - probabilities, probabilities], dim=1)
        return probabilities.clamp(min=MIN_PROBABILITY).log()
