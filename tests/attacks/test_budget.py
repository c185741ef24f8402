"""The budget that each method declares."""

import math

import pytest

from advdemo.attacks.registry import ATTACKS
from advdemo.core.attack_spec import BudgetSpec
from advdemo.core.options import Options

OPTIONS = Options(epsilon=7, pixels=3, tries=20, pixels_per_try=5, iterations=11)


@pytest.mark.parametrize(
    ("method", "budget_option", "limit", "sweep_option"),
    [
        ("bim", "epsilon", 7, "epsilon"),
        ("sparse-rs", "pixels", 3, "pixels"),
        ("rispp", "tries", 100, "tries"),
        ("patch", "place", math.inf, "iterations"),
        ("parallel-rispp", None, math.inf, "tries"),
        ("carlini-wagner", None, math.inf, "iterations"),
        ("fewest-pixels", None, math.inf, "iterations"),
    ],
)
def test_attack_spec_declares_budget(method, budget_option, limit, sweep_option):
    budget = ATTACKS[method].budget
    assert (budget.option, budget.get_limit(OPTIONS)) == (budget_option, limit)
    assert ATTACKS[method].sweep_option == sweep_option


def test_budget_spec_rejects_option_that_limits_no_norm():
    with pytest.raises(TypeError, match="not 'iterations'"):
        BudgetSpec("l2", "iterations")
