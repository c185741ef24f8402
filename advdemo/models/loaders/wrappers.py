"""Modules inside DataParallel, DistributedDataParallel or torch.compile."""

from typing import Any

from torch import nn
from torch.nn.parallel import DataParallel, DistributedDataParallel


class DisabledWrapper(nn.Module):
    """Calls a wrapper's child directly, with no device placement, process group or compiler.

    It keeps the wrapper's repr and state dict keys, which fingerprints in saved runs include.
    """

    def __init__(self, wrapper: nn.Module, child_name: str) -> None:
        super().__init__()
        self.wrapper_name = type(wrapper).__name__
        self.child_name = child_name
        self.add_module(child_name, disable_wrappers(wrapper.get_submodule(child_name)))

    def _get_name(self) -> str:
        """Return the original wrapper's class name, which nn.Module prints in its repr."""
        return self.wrapper_name

    def forward(self, images: Any) -> Any:
        return self.get_submodule(self.child_name)(images)


def disable_wrappers(module: nn.Module) -> nn.Module:
    """Return `module` with its outer wrappers disabled. The wrapped module is not copied."""
    forward = getattr(module.forward, "__func__", None)
    if forward in (DataParallel.forward, DistributedDataParallel.forward):
        return DisabledWrapper(module, "module")
    if "_orig_mod" in dict(module.named_children()):
        return DisabledWrapper(module, "_orig_mod")
    return module


def unwrap_module(module: nn.Module) -> nn.Module:
    """Return the module inside any disabled wrappers."""
    while isinstance(module, DisabledWrapper):
        module = module.get_submodule(module.child_name)
    return module
