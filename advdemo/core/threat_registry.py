"""The registry of threat models, which constrain perturbations."""

import pkgutil
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from advdemo.core.threat_models import ThreatModel


class ThreatModelEntry(NamedTuple):
    source: str
    """`module:class` in advdemo.core, imported on first use."""
    title: str


THREAT_MODELS = {
    "linf": ThreatModelEntry("threat_models:LinfThreatModel", "Within ε (L∞)"),
    "l2": ThreatModelEntry("threat_models:L2ThreatModel", "Shortest change (L2)"),
    "l0": ThreatModelEntry("threat_models:L0ThreatModel", "Few pixels (L0)"),
    "patch": ThreatModelEntry("threat_models:PatchThreatModel", "A sticker"),
}


def get_threat_model_class(name: str) -> "type[ThreatModel]":
    """Import and return the class that is registered in THREAT_MODELS under `name`."""
    source = THREAT_MODELS[name].source
    threat_model_class: type[ThreatModel] = pkgutil.resolve_name(f"advdemo.core.{source}")
    return threat_model_class
