"""Uploads, results and deletion, without HTTP."""

from unittest.mock import Mock

import numpy as np
import pytest

import advdemo
from advdemo.imaging.io import MAX_SIDE_PIXELS, to_png
from advdemo.reporting.verdict import format_verdict
from advdemo.server.errors import ResourceNotFoundError, ServerBusyError
from advdemo.server.job_service import REUSED_NOTE
from advdemo.server.samples import compute_sample_id
from advdemo.storage.archive_writer import create_zip
from advdemo.storage.result_format import serialize_required_files
from tests.support.service import LONG_JOB, SHORT_JOB, pause_model_thread


def get_steps(driver, client, result_id):
    return driver.results.get_or_compute(client, result_id, "steps", lambda result: result.steps)


def test_job_matches_api_result_and_identical_job_is_reused(driver, street):
    first, second = (driver.run(client_id, SHORT_JOB) for client_id in ("ada", "bob"))
    expected = advdemo.attack(street, **SHORT_JOB)
    assert expected.metrics["hidden"] > 0
    for status in (first, second):
        assert np.array_equal(status.result.adversarial, expected.adversarial)
    assert (first.result.notes, second.result.notes) == ((), (REUSED_NOTE,))
    assert first.result_id != second.result_id


def test_ids_are_invalid_for_another_client(driver):
    upload_id, job = driver.upload("ada", driver.png), driver.submit("ada", SHORT_JOB)
    result_id = driver.wait_for_job(job).result_id
    assert get_steps(driver, job[0], result_id) == 3
    for kind, resource_id, request in [
        ("upload", upload_id, driver.service.samples.get_upload_path),
        ("upload", upload_id, driver.results.import_result),
        ("run", job[1], driver.jobs.poll),
        ("run", job[1], driver.jobs.stop),
        ("result", result_id, driver.results.load),
        ("result", result_id, lambda *arguments: get_steps(driver, *arguments)),
    ]:
        with pytest.raises(ResourceNotFoundError) as error:
            request(driver.get_client("bob"), resource_id)
        assert (error.value.kind, error.value.resource_id) == (kind, resource_id)


def test_imported_result_matches_original_and_is_not_reused(create_driver):
    old_server, new_server = create_driver(), create_driver()
    original = old_server.run("ada", SHORT_JOB).result
    upload_id = new_server.upload("ada", create_zip(serialize_required_files(original)))
    ada = new_server.get_client("ada")
    imported = new_server.results.load(ada, new_server.results.import_result(ada, upload_id))
    samples = [imported.sample, original.sample, old_server.load_sample("ada")]
    assert len({compute_sample_id(sample, sample.model, None) for sample in samples}) == 1
    assert format_verdict(imported) == format_verdict(original)
    assert np.array_equal(imported.adversarial, original.adversarial)
    assert REUSED_NOTE not in new_server.run("bob", SHORT_JOB).result.notes


def test_delete_client_data_removes_derived_files_and_jobs_of_every_tab(driver):
    first_tab, result_id = driver.get_client("ada.1"), driver.run("ada.1", SHORT_JOB).result_id
    get_steps(driver, first_tab, result_id)
    job, shared_id = driver.submit("ada.2", LONG_JOB), driver.run("adam", SHORT_JOB).result_id
    driver.service.delete_client_data("ada")
    with pytest.raises(ResourceNotFoundError):
        driver.results.load(driver.get_client("ada.1"), result_id)
    with pytest.raises(ResourceNotFoundError):
        driver.jobs.poll(*job)
    assert driver.results.load(driver.get_client("adam"), shared_id).steps == 3
    driver.service.delete_client_data("adam")
    with pause_model_thread():
        assert list(driver.directory.iterdir()) == []
    assert driver.run("ada.1", SHORT_JOB).result.notes == ()


def test_request_in_progress_stores_nothing_after_deletion(driver):
    client, result = driver.get_client("ada"), driver.run("ada", SHORT_JOB).result
    driver.service.delete_client_data("ada")
    with pytest.raises(ServerBusyError):
        driver.results.store(client, result)
    assert list(driver.directory.iterdir()) == []


def test_derived_value_is_computed_once_for_all_owners(driver):
    calls = []

    def compute(result):
        calls.append(result)
        return result.steps

    for client_id in ("ada", "bob"):
        result_id, client = driver.run(client_id, SHORT_JOB).result_id, driver.get_client(client_id)
        assert driver.results.get_or_compute(client, result_id, "steps", compute) == 3
    assert len(calls) == 1


def test_invalid_uploads_are_rejected_by_title(driver):
    with pytest.raises(advdemo.InputError, match=r"^The photo is not an image"):
        driver.load_sample("ada", b"text")
    with pytest.raises(advdemo.InputError, match=r"^The file is not a readable zip"):
        driver.results.import_result(driver.get_client("ada"), driver.upload("ada", b"text"))
    with pytest.raises(advdemo.InputError, match="larger than 64 MB"):
        driver.upload("ada", bytes(2**26 + 1))
    assert len(list(driver.directory.iterdir())) == 1


def test_upload_with_oversized_header_reserves_no_memory(driver):
    memory = driver.service.samples.memory
    memory.reserve = Mock(wraps=memory.reserve)
    with pytest.raises(advdemo.InputError, match=f"at most {MAX_SIDE_PIXELS:,} pixels"):
        driver.load_sample("ada", to_png(np.zeros((1, MAX_SIDE_PIXELS + 1, 3), np.uint8)))
    memory.reserve.assert_called_once_with(0)
    driver.load_sample("ada")
    assert memory.reserve.call_args_list[1].args[0] > len(driver.png)
