"""A shadow: every value may darken by up to the budget, and none may brighten."""

from torch import Tensor

from advdemo.core.threat_models import PerturbationArray, ThreatModel


class ShadowThreatModel(ThreatModel):
    def project(self, images: Tensor) -> Tensor:
        lower_bound = (self.original - self.mask * self.budget).clamp(min=0)
        return images.clamp(lower_bound, self.original)

    @staticmethod
    def format_norm(perturbation: PerturbationArray) -> str:
        return f"−{-perturbation.min()}"

    @staticmethod
    def format_verdict_suffix(perturbation: PerturbationArray) -> str:
        return f"under a shadow of at most {-perturbation.min()} levels"
