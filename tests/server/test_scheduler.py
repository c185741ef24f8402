"""Queueing, fairness, time estimates and the ways in which a job ends."""

import threading

import pytest

import advdemo
from advdemo.runner.config import AttackConfig
from advdemo.server import job_service, scheduler, time_estimation
from advdemo.server.errors import ResourceNotFoundError, ServerBusyError
from advdemo.server.executors import FairExecutor, model_executor
from advdemo.server.memory_limiter import MB
from advdemo.server.time_estimation import DurationEstimator
from tests.support.service import LONG_JOB, SHORT_JOB, pause_model_thread, wait_until


def submit_with_seeds(driver, sample, seeds):
    """Submit a short job for each seed, each from its own client."""
    return [
        driver.submit(f"student {index}", {**SHORT_JOB, "seed": seed}, sample)
        for index, seed in enumerate(seeds)
    ]


def test_queue_positions_estimates_and_limit(create_driver):
    driver = create_driver(max_queue=6)
    sample = driver.load_sample("ada")
    with pause_model_thread():
        jobs = submit_with_seeds(driver, sample, [0, 1, 2, 3, 4, 5, 5])
        assert list(map(driver.get_position, jobs)) == [None] * 4 + [1, 2, 2]
        with pytest.raises(ServerBusyError, match="busy with 6 runs"):
            driver.submit("late", {**SHORT_JOB, "seed": 9}, sample)
        estimates = [driver.jobs.poll(*job).seconds_left for job in jobs]
        for job in jobs[:6]:
            driver.jobs.cancel(*job)
        solo_seconds = driver.jobs.poll(*jobs[6]).seconds_left
        assert estimates == pytest.approx([4 * solo_seconds] * 4 + [6 * solo_seconds] * 3)
    assert driver.wait_for_job(jobs[6]).result.steps == 3


@pytest.mark.parametrize("flood_client_count", [1, 20])
def test_short_job_bypasses_queue_full_of_long_jobs(create_driver, flood_client_count):
    driver = create_driver(max_queue=20)
    sample = driver.load_sample("ada")
    with pause_model_thread():
        short_job = driver.submit("ada", SHORT_JOB, sample)
        solo_seconds = driver.jobs.poll(*short_job).seconds_left
        driver.jobs.cancel(*short_job)
        flood = [
            driver.submit(f"flood {seed % flood_client_count}", {**LONG_JOB, "seed": seed}, sample)
            for seed in range(20)
        ]
        if flood_client_count == 1:
            assert list(map(driver.get_position, flood[:3])) == [None, 1, 2]
        short_job = driver.submit("ada", SHORT_JOB, sample)
        status = driver.jobs.poll(*short_job)
        assert (status.queue_position, status.seconds_left) == (
            None,
            pytest.approx(2 * solo_seconds),
        )
    assert driver.wait_for_job(short_job).result.stop_reason == "finished"
    with pytest.raises(ServerBusyError):
        driver.jobs.poll(*flood[-1])
    assert not driver.jobs.poll(*flood[0]).is_finished


def test_jobs_are_admitted_by_estimated_memory(driver):
    sample = driver.load_sample("ada")
    with pause_model_thread(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(job_service, "estimate_resident_bytes", lambda _: 5000 * MB)
        jobs = submit_with_seeds(driver, sample, range(3))
        assert list(map(driver.get_position, jobs)) == [None, None, 1]
        patch.setattr(job_service, "estimate_resident_bytes", lambda _: 13_000 * MB)
        with pytest.raises(advdemo.InputError, match="--max-memory"):
            driver.submit("ada", {**SHORT_JOB, "seed": 8}, sample)
        patch.undo()
        assert driver.get_position(driver.submit("ada", {**SHORT_JOB, "seed": 9}, sample)) is None
    assert driver.wait_for_job(jobs[2]).result.steps == 3


def test_unpolled_job_is_cancelled_but_finished_result_is_kept(driver, monkeypatch):
    finished_job = driver.submit("bob", SHORT_JOB)
    driver.wait_for_job(finished_job)
    monkeypatch.setattr(scheduler, "POLL_TIMEOUT_SECONDS", 0.2)
    job = driver.submit("ada", LONG_JOB)
    with pytest.raises(ResourceNotFoundError):
        wait_until(lambda: driver.jobs.poll(*job, keep_alive=False).is_finished)
    assert driver.wait_for_job(finished_job).result.steps == 3


def test_stop_returns_best_so_far_and_shared_job_continues(driver):
    def wait_for_preview(job):
        while (index := driver.jobs.poll(*job, 1, lambda _, step: step.index).preview) is None:
            pass
        return index

    first, second = (driver.submit(client_id, LONG_JOB) for client_id in ("ada", "bob"))
    previewed_index = wait_for_preview(first)
    driver.jobs.stop(*first)
    stopped = driver.wait_for_job(first).result
    assert stopped.stop_reason == "stopped"
    assert stopped.steps >= previewed_index
    wait_until(lambda: wait_for_preview(second) > stopped.steps)


def test_job_stopped_before_first_step_has_no_result(driver):
    sample = driver.load_sample("ada")
    with pause_model_thread():
        job = driver.submit("ada", SHORT_JOB, sample)
        driver.jobs.stop(*job)
    assert driver.wait_for_job(job).result is None


def test_cancel_ends_job_within_one_step(driver):
    indices, sample = [], driver.load_sample("ada")

    def cancel_at_step_2(_, step):
        indices.append(step.index)
        if step.index == 2:
            driver.jobs.cancel(*job)

    driver.set_step_hook(cancel_at_step_2)
    with pause_model_thread():
        job = driver.submit("ada", LONG_JOB, sample)
    wait_until(lambda: 2 in indices)
    for _ in range(3):
        model_executor.call("test", list)
    assert indices[-1] == 2


def test_timed_out_job_returns_best_so_far_and_is_not_reused(create_driver):
    driver = create_driver(max_seconds=0.3)
    for _ in range(2):
        result = driver.run("ada", LONG_JOB).result
        assert result.stop_reason == "stopped"
        assert result.notes == ("It reached this server's limit of 0.3 s.",)


@pytest.mark.parametrize(
    ("error_type", "message"), [(MemoryError, "out of memory"), (KeyError, "An error")]
)
def test_failure_ends_only_its_own_job(driver, error_type, message):
    def fail_at_seed(config, step):
        if step.index == config.seed:
            raise error_type("/a/private/path")

    driver.set_step_hook(fail_at_seed)
    early, late, healthy = submit_with_seeds(driver, None, [0, 3, 9])
    with pytest.raises(advdemo.InputError, match=message) as error:
        driver.wait_for_job(early)
    assert "private" not in str(error.value)
    partial_result = driver.wait_for_job(late).result
    assert partial_result.steps == 2
    assert message in partial_result.notes[0]
    assert driver.wait_for_job(healthy).result.stop_reason == "finished"


def test_step_estimate_uses_fastest_forward_pass_then_similar_jobs(driver, monkeypatch):
    sample, elapsed = driver.load_sample("ada"), [0.0]
    forward_seconds = iter([0.9, 0.2, 0.3])

    def predict():
        elapsed[0] += next(forward_seconds)
        return sample

    clock = type("Clock", (), dict.fromkeys(["monotonic", "thread_time"], lambda: elapsed[0]))
    monkeypatch.setattr(time_estimation, "time", clock)
    estimator, pixel_count = DurationEstimator(), sample.original[..., 0].size
    config = AttackConfig.parse({"model": "camvid-mobile", "method": "rispp"})
    for _ in range(2):
        estimator.time_forward_pass(sample.model, predict)
    assert estimator.estimate_step_seconds(config, 2 * pixel_count) == pytest.approx(0.4)
    estimator.record_step_seconds(config, 1000, 0.5)
    assert estimator.estimate_step_seconds(config, 800) == pytest.approx(0.4)
    assert estimator.estimate_step_seconds(config, 50 * pixel_count) == pytest.approx(10)


@pytest.mark.parametrize("thread_count", [1, 2])
def test_executor_does_not_let_one_queue_block_another(thread_count):
    executor, order, release = FairExecutor("test", thread_count), [], threading.Event()
    executor.submit("flood", lambda: release.wait(60))
    flood = [executor.submit("flood", lambda: order.append("flood")) for _ in range(5)]
    single = executor.submit("single", lambda: order.append("single"))
    if thread_count > 1:
        single.result(60)
    release.set()
    flood[-1].result(60)
    assert order[0] == "single"
