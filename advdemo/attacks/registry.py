"""The registry of attack methods, by name. It imports none of their modules."""

from advdemo.core.attack_spec import AttackSpec, BudgetSpec, StepSpec, TaskRequirement
from advdemo.core.options import SCALE_HINT, Options
from advdemo.errors import InputError
from advdemo.utils.formatting import format_count

LINF_BUDGET = BudgetSpec("linf", "epsilon")
L0_BUDGET = BudgetSpec("l0", "pixels")
PATCH_BUDGET = BudgetSpec("patch", "place")
UNLIMITED_L2 = BudgetSpec("l2", None)
UNLIMITED_L0 = BudgetSpec("l0", None)
GRADIENT_STEPS = StepSpec("iterations", uses_gradients=True)
QUERY_STEPS = StepSpec("tries", uses_gradients=False, unit=("try", "tries"))
REQUIRES_SINGLE_DECISION = TaskRequirement(
    "is_single_decision",
    "crosses a single decision boundary, and a {task} has many; use a classifier, or smallest-l2",
)
REQUIRES_LOCAL_OUTPUT = TaskRequirement(
    "is_local",
    "needs a prediction for each pixel, which a {task} does not give; use a segmenter, or rispp",
)
MAX_ONE_PIXEL_COUNT = 5
SEARCH_OPTIONS = ("stop_when_fooled", "seed")


def _check_alpha(options: Options) -> None:
    """Raise InputError if alpha × iterations is so small that rounding removes it."""
    if options.alpha * options.iterations <= 0.5:
        raise InputError(
            f"alpha {options.alpha:.3g} cannot move a pixel by one level "
            f"in {format_count(options.iterations, 'iteration', 'iterations')}: {SCALE_HINT}."
        )


def _check_pixel_count(options: Options) -> None:
    """Raise InputError if `options.pixels` exceeds the one-pixel attack's limit."""
    if options.pixels > MAX_ONE_PIXEL_COUNT:
        raise InputError(
            f"one-pixel changes 1 to {MAX_ONE_PIXEL_COUNT} pixels, not {options.pixels}; "
            "lower pixels or use sparse-rs."
        )


ATTACKS = {
    "bim": AttackSpec(
        source="gradient_sign:run_bim",
        title="BIM",
        summary="Many small steps along the sign of the gradient.",
        budget=LINF_BUDGET,
        steps=GRADIENT_STEPS,
        extra_options=("alpha", "loss", "random_start", "seed"),
        check_options=_check_alpha,
        returns_last_step=True,
    ),
    "fgsm": AttackSpec(
        source="gradient_sign:run_fgsm",
        title="FGSM",
        summary="One step of size ε along the sign of the gradient.",
        budget=LINF_BUDGET,
        steps=StepSpec(None, uses_gradients=True),
        extra_options=("loss", "random_start", "seed"),
        returns_last_step=True,
        failure_hint="One step is rarely enough; try BIM or Precise.",
    ),
    "pgd": AttackSpec(
        source="gradient_sign:run_pgd",
        title="PGD",
        summary="BIM from a random start, keeping its best step.",
        budget=LINF_BUDGET,
        steps=GRADIENT_STEPS,
        extra_options=("alpha", "loss", "seed"),
        defaults={"iterations": 20},
        check_options=_check_alpha,
    ),
    "mi-fgsm": AttackSpec(
        source="gradient_sign:run_mi_fgsm",
        title="MI-FGSM",
        summary="Steps with momentum, which carry over to other models more often.",
        budget=LINF_BUDGET,
        steps=GRADIENT_STEPS,
        extra_options=("momentum", "loss"),
        returns_last_step=True,
    ),
    "precise": AttackSpec(
        source="precise:run_precise",
        title="Precise",
        summary="Leaves the least of the class and disturbs the least else.",
        budget=LINF_BUDGET,
        steps=GRADIENT_STEPS,
        extra_options=("random_start", "seed"),
        failure_hint="Try a larger ε or more iterations.",
    ),
    "smallest-epsilon": AttackSpec(
        source="smallest_epsilon:run_smallest_epsilon",
        title="Smallest ε that works",
        summary="Tries budgets up to ε, each for at most this many iterations.",
        budget=LINF_BUDGET,
        steps=GRADIENT_STEPS,
        defaults={"epsilon": 32, "iterations": 30},
        has_unbounded_steps=True,
        failure_hint="No budget up to this ε worked; raise ε or the iterations.",
    ),
    "noise": AttackSpec(
        source="random_noise:run_random_noise",
        title="Random noise",
        summary="The control: a change as large, in a random direction.",
        budget=LINF_BUDGET,
        steps=StepSpec(None, uses_gradients=False),
        extra_options=("seed",),
        failure_hint="That is the point: the direction of a change matters far more than its size.",
    ),
    "square": AttackSpec(
        source="square:run_square",
        title="Square",
        summary="Keeps random squares of ±ε that help. No gradients.",
        budget=LINF_BUDGET,
        steps=QUERY_STEPS,
        extra_options=SEARCH_OPTIONS,
        failure_hint="Try a larger ε or more tries.",
    ),
    "deepfool": AttackSpec(
        source="deepfool:run_deepfool",
        title="DeepFool",
        summary="Steps straight to the nearest decision boundary. For classifiers.",
        budget=UNLIMITED_L2,
        steps=GRADIENT_STEPS,
        defaults={"iterations": 50},
        requirement=REQUIRES_SINGLE_DECISION,
        failure_hint="Try more iterations, or Smallest L2.",
    ),
    "carlini-wagner": AttackSpec(
        source="carlini_wagner:run_carlini_wagner",
        title="Carlini–Wagner",
        summary=(
            "Trades the change's length against the goal, in five rounds of this many iterations."
        ),
        budget=UNLIMITED_L2,
        steps=GRADIENT_STEPS,
        defaults={"iterations": 40},
        has_unbounded_steps=True,
        failure_hint="Try more iterations, or Smallest L2.",
    ),
    "smallest-l2": AttackSpec(
        source="smallest_l2:run_smallest_l2",
        title="Smallest L2",
        summary="Looks for the shortest change in whole levels, so rounding costs it nothing.",
        budget=UNLIMITED_L2,
        steps=GRADIENT_STEPS,
        defaults={"iterations": 20},
        failure_hint="Try more iterations.",
    ),
    "rispp": AttackSpec(
        source="rispp:run_rispp",
        title="RISPP",
        summary="Keeps random pixels that help. No gradients.",
        budget=BudgetSpec("l0", "tries"),
        steps=QUERY_STEPS,
        extra_options=("pixels_per_try", *SEARCH_OPTIONS),
        failure_hint="Try more tries, or more pixels per try.",
    ),
    "parallel-rispp": AttackSpec(
        source="parallel_rispp:run_parallel_rispp",
        title="Parallel RISPP",
        summary="Tries many pixels in each call, and keeps those that help. No gradients.",
        budget=UNLIMITED_L0,
        steps=QUERY_STEPS,
        extra_options=SEARCH_OPTIONS,
        defaults={"tries": 300},
        requirement=REQUIRES_LOCAL_OUTPUT,
        failure_hint="Try more tries.",
    ),
    "sparse-rs": AttackSpec(
        source="sparse_rs:run_sparse_rs",
        title="Sparse-RS",
        summary="Moves a set number of pixels. No gradients.",
        budget=L0_BUDGET,
        steps=QUERY_STEPS,
        extra_options=SEARCH_OPTIONS,
        failure_hint="Try more pixels or more tries.",
    ),
    "one-pixel": AttackSpec(
        source="one_pixel:run_one_pixel",
        title="One pixel",
        summary="Evolves 1 to 5 pixels. Often fails on photos this large.",
        budget=L0_BUDGET,
        steps=QUERY_STEPS,
        extra_options=SEARCH_OPTIONS,
        defaults={"pixels": 1},
        check_options=_check_pixel_count,
        failure_hint="So few pixels often fail on a photo this large; try Fewest pixels.",
    ),
    "fewest-pixels": AttackSpec(
        source="fewest_pixels.greedy_search:run_fewest_pixels",
        title="Fewest pixels",
        summary="Uses gradients to change as few pixels as it can.",
        budget=UNLIMITED_L0,
        steps=GRADIENT_STEPS,
        defaults={"iterations": 50},
        failure_hint="Try more iterations.",
    ),
    "patch": AttackSpec(
        source="patch:run_patch",
        title="Patch",
        summary="Fills in a sticker for this one photo, where you place it.",
        budget=PATCH_BUDGET,
        steps=GRADIENT_STEPS,
        defaults={"iterations": 60},
        failure_hint="One sticker seldom hides a crowd. Pick one object, or try a larger sticker.",
    ),
    "learned-patch": AttackSpec(
        source="precomputed:run_learned_patch",
        title="Learned sticker",
        summary="Puts on a sticker that was learned on other photos.",
        budget=PATCH_BUDGET,
        steps=StepSpec(None, uses_gradients=False),
        extra_options=("learned",),
        defaults={"learned": "toaster"},
        failure_hint="It works best when large and upright, on its own model and goal.",
    ),
    "learned-noise": AttackSpec(
        source="precomputed:run_learned_noise",
        title="Universal noise",
        summary="Adds one pattern that was learned on other photos.",
        budget=LINF_BUDGET,
        steps=StepSpec(None, uses_gradients=False),
        extra_options=("learned",),
        defaults={"learned": "no-pedestrians", "epsilon": 10},
        failure_hint="It works best on photos like those it was learned on, with the same model.",
    ),
}
