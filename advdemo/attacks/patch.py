"""An adversarial patch for one image and placement (after Brown et al. 2017, arXiv 1712.09665)."""

from collections.abc import Iterator
from dataclasses import replace

from advdemo.attacks.precise import Hyperparameters, run_projected_adam
from advdemo.core.problem import AttackProblem, AttackStep

# In levels. `run_projected_adam` derives its step size from the budget, which a patch ignores.
NOMINAL_BUDGET = 128
# The step size decays only near the goal: smaller steps stall while the object is still detected.
HYPERPARAMETERS = Hyperparameters(step_floor_scale=1.2)


def run_patch(problem: AttackProblem) -> Iterator[AttackStep]:
    """Optimise the pixels under the patch mask with projected Adam, with no bound on colour."""
    threat_model = replace(problem.threat_model, budget=NOMINAL_BUDGET)
    return run_projected_adam(problem, problem.original, threat_model, HYPERPARAMETERS)
