"""The random-noise baseline."""

from collections.abc import Iterator

from advdemo.core.problem import AttackProblem, AttackStep


def run_random_noise(problem: AttackProblem) -> Iterator[AttackStep]:
    """Add +ε or −ε at random to every value, in one step."""
    signs = problem.to_tensor(problem.rng.choice([-1, 1], problem.original.shape))
    image = problem.threat_model.project(problem.original + problem.threat_model.budget * signs)
    yield problem.build_final_step(1, image, problem.compute_loss)
