"""The attack methods, each a generator of AttackSteps. `registry.ATTACKS` lists them."""
