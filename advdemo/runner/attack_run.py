"""The attack loop: it records an attack's steps, then rounds, validates and scores the result."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from advdemo.core.goal import Score
from advdemo.core.losses import is_saturated
from advdemo.core.oracle import GradientFailure, ModelOracle, NotFiniteError
from advdemo.core.problem import AttackFunction, AttackStep, Rank
from advdemo.core.sample import Sample
from advdemo.core.tensors import to_levels, to_pixels
from advdemo.runner.config import AttackConfig
from advdemo.runner.defence_evaluation import add_defended_score
from advdemo.runner.problem_builder import build_undefended_problem, wrap_with_defence
from advdemo.runner.record import AttackRecord, History, Snapshot, StopReason

ProgressCallback = Callable[[int, int | None], object]
"""Called with the completed count and the total (None if unknown). Returning True stops the run."""


class _StopAttack(BaseException):
    """Unwinds a custom attack function, past any `except Exception` in it."""


class _RankedStep(NamedTuple):
    rank: Rank
    step: AttackStep


def _select_better(best: _RankedStep | None, candidate: _RankedStep) -> _RankedStep:
    """Return the step with the lower rank; `best` on a tie, and `candidate` if `best` is None."""
    return candidate if best is None or candidate.rank < best.rank else best


class AttackRun:
    """One attack on one sample. Iterate over it for any number of steps, then call `build_record`.

    `attack` replaces the method's function, and `oracle` is the model's wrapper class.
    """

    def __init__(
        self,
        sample: Sample,
        config: AttackConfig,
        attack: AttackFunction | None = None,
        oracle: type[ModelOracle] = ModelOracle,
    ) -> None:
        start_time = time.perf_counter()
        self.sample = sample
        self.config = config.resolve_for_sample(sample)
        self._undefended_problem = build_undefended_problem(sample, self.config, oracle)
        self.problem = wrap_with_defence(self._undefended_problem, self.config)
        self.goal = self._undefended_problem.goal
        self.formatter = sample.task.build_formatter(self.goal)
        self._attack = attack or config.attack_spec.load_function()
        clean_score = self.goal.compute_score(sample.logits)
        self.history = History(Snapshot(0, sample.original, sample.prediction, clean_score))
        self.max_steps = self.config.attack_spec.get_max_steps(self.config)
        self.latest_step: AttackStep | None = None
        self._best: _RankedStep | None = None
        self._best_rescored: _RankedStep | None = None
        self._best_by_epsilon: dict[int, tuple[Rank, Score]] = {}
        self._stop_reason: StopReason = "stopped"
        self._seconds = time.perf_counter() - start_time

    def __iter__(self) -> Iterator[None]:
        """Run the attack, yielding after every model call. Time spent suspended is not counted."""
        resume_time = time.perf_counter()
        try:
            for step in self._attack(self.problem):
                should_stop = step is not None and self._process_step(step)
                self._seconds += time.perf_counter() - resume_time
                yield
                resume_time = time.perf_counter()
                if should_stop:
                    return
        except _StopAttack:
            self._seconds += time.perf_counter() - resume_time
        except NotFiniteError:
            self._stop_reason = "not-finite"
        else:
            self._stop_reason = "finished"

    def run_to_completion(self, progress: ProgressCallback | None = None) -> AttackRecord:
        """Run the attack until it ends or `progress` returns True, and return its record."""

        def report_progress() -> bool:
            """Call `progress`, and return whether it requests a stop."""
            return bool(progress and progress(self.steps, self.max_steps) is True)

        def handle_step(step: AttackStep | None) -> None:
            """Process a step from code that cannot yield; raise _StopAttack if the run is over."""
            if (step is not None and self._process_step(step)) or report_progress():
                raise _StopAttack

        previous_handler = self.problem.on_step
        self.problem.on_step = handle_step
        for _ in self:
            if report_progress():
                break
        # Break the reference cycle between run and problem, which would keep their tensors alive.
        self.problem.on_step = previous_handler
        return self.build_record()

    @property
    def steps(self) -> int:
        """The number of completed iterations or tries."""
        return self.latest_step.index if self.latest_step else 0

    def _process_step(self, step: AttackStep) -> bool:
        """Record `step` unless it is past `stop_at`, and return whether the run must stop."""
        options = self.problem.options
        if options.stop_at is not None and step.index > options.stop_at:
            return True
        if options.stop_when_fooled and not step.is_repeat and self.problem.is_adversarial(step):
            self._stop_reason = "fooled"
        self._record_step(step)
        return self._stop_reason == "fooled" or step.index == options.stop_at

    def _record_step(self, step: AttackStep) -> None:
        """Update the latest step, the best steps, the ε sweep and the history with `step`."""
        self.latest_step = step
        ranked = _RankedStep(step.rank or self.problem.rank_step(step), step)
        self._best = _select_better(self._best, ranked)
        if step.source == "reference":
            self._best_rescored = _select_better(self._best_rescored, ranked)
        if step.epsilon is not None:
            best_rank, _ = self._best_by_epsilon.get(step.epsilon, ranked)
            if ranked.rank <= best_rank:
                self._best_by_epsilon[step.epsilon] = ranked.rank, self._score_sweep_point(step)
        if step.index == 0:
            self.history.add(replace(self.history.snapshots[0], loss=step.loss))
        elif self.history.should_record(step.index):
            self.history.add(self.build_snapshot(step))

    def _is_estimate(self, step: AttackStep) -> bool:
        """Return whether the step's logits may differ from the reference model's."""
        is_exact = step.source == "oracle" and self.problem.oracle.is_exact
        return not (is_exact or step.source == "reference")

    def _score_sweep_point(self, step: AttackStep) -> Score:
        """Return the step's metrics for the chart against ε, with an `estimated` flag."""
        score = self.problem.goal.score_sweep_point(step.logits)
        return {**score, "estimated": self._is_estimate(step)}

    def build_snapshot(self, step: AttackStep) -> Snapshot:
        """Return the step's 8-bit image, prediction and score, from the history if it is last."""
        if self.history.snapshots[-1].index == step.index:
            return self.history.snapshots[-1]
        snapshot = Snapshot.from_logits(
            step.index, to_pixels(step.image), step.logits, self.problem.sample, self.problem.goal
        )
        # With a defence, the step's logits are those of the transformed image.
        is_estimate = self._is_estimate(step) or self.config.defence is not None
        return replace(snapshot, loss=step.loss, estimated=is_estimate)

    def _select_final_step(self) -> AttackStep | None:
        """Return the step that becomes the result, or None if the attack yielded none.

        It is the latest step after an early success or if the method defines so; else the best.
        """
        uses_last = self._stop_reason == "finished" and self.config.attack_spec.returns_last_step
        if uses_last or self._stop_reason == "fooled" or self._best is None:
            return self.latest_step
        if self._best.step.rank or self._best_rescored is None:
            return self._best.step
        # An accelerated engine's rounding errors may have overrated the best step.
        rescored = self.problem.rescore_step(self._best.step)
        candidate = _RankedStep(self.problem.rank_step(rescored), rescored)
        return _select_better(self._best_rescored, candidate).step

    def _detect_gradient_failure(self, final_step: AttackStep | None) -> GradientFailure | None:
        """Return the oracle's gradient failure, or else "faded" if the MSE loss has saturated."""
        problem = self.problem
        if failure := problem.oracle.call_counts.gradient_failure:
            return failure
        uses_mse = problem.options.loss == "mse" and self.config.attack_spec.steps.uses_gradients
        if final_step and uses_mse:
            target = problem.get_target(final_step.logits.device)
            return "faded" if is_saturated(final_step.logits, target) else None
        return None

    def _build_sweep(self, final_step: AttackStep | None) -> list[Score]:
        """Return the best score at each ε tried, by increasing ε; empty if no ε was searched.

        The points at ε = 0 and at the final step's ε come from the reference model.
        """
        scores = {epsilon: score for epsilon, (_, score) in self._best_by_epsilon.items()}
        if final_step and (final_epsilon := final_step.epsilon) is not None:
            clean_step = replace(final_step, logits=self.problem.clean_logits, source="reference")
            scores[0] = self._score_sweep_point(clean_step)
            if final_step.source != "reference":
                final_step = self.problem.rescore_step(final_step)
            scores[final_epsilon] = self._score_sweep_point(final_step)
        return [{"epsilon": epsilon, **scores[epsilon]} for epsilon in sorted(scores)]

    def _build_final_snapshot(self, final_step: AttackStep | None) -> Snapshot:
        """Round the step's image (the original if None) and score it with the reference model.

        No defence is applied. Raises RuntimeError if the image exceeds the budget.
        """
        problem = self._undefended_problem
        image = to_pixels(final_step.image) if final_step else self.sample.original
        levels = to_levels(image, self.sample.model.channels).to(problem.device)
        if not problem.threat_model.is_within_budget(levels):
            raise RuntimeError(f"method {self.config.method!r} returned an image beyond its budget")
        if final_step and final_step.source == "reference" and not self.config.defence:
            logits = final_step.logits
        else:
            logits = problem.oracle.compute_reference_logits(image)
        snapshot = Snapshot.from_logits(self.steps, image, logits, self.sample, self.goal)
        return replace(snapshot, loss=final_step.loss if final_step else None)

    def build_record(self) -> AttackRecord:
        """Select and score the final step, and return the record of the run so far."""
        start_time = time.perf_counter()
        final_step = self._select_final_step()
        history = [
            snapshot for snapshot in self.history.snapshots if snapshot.index < max(self.steps, 1)
        ]
        history.append(self._build_final_snapshot(final_step))
        sweep = self._build_sweep(final_step)
        call_counts = self._undefended_problem.oracle.call_counts
        # With `stop_at`, the saved config reproduces this result rather than the full run's.
        stop_at = self.steps if self._stop_reason == "stopped" else None
        record = AttackRecord(
            sample=self.sample,
            config=self.config.model_copy(update={"stop_at": stop_at}),
            goal=self.goal,
            history=history,
            stop_reason=self._stop_reason,
            sweep=sweep,
            gradient_failure=self._detect_gradient_failure(final_step),
            costs={
                "gradient_calls": call_counts.gradient_calls,
                "queries": call_counts.queries,
                **self.problem.extra_metrics,
                "seconds": self._seconds + time.perf_counter() - start_time,
            },
        )
        return add_defended_score(record)
