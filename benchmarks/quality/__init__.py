"""Attack strength, perturbation size and query counts."""
