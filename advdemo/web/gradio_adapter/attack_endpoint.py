"""The `/attack` endpoint for gradio_client."""

import secrets
from collections.abc import Callable, Iterator
from typing import Any

import gradio as gr

from advdemo.errors import InputError
from advdemo.imaging.io import to_png
from advdemo.reporting.json_report import build_report
from advdemo.runner.config import AttackConfig
from advdemo.server.disk_cache import ClientQuota
from advdemo.server.errors import ResourceNotFoundError
from advdemo.server.job_service import JobStatus
from advdemo.server.limits import Limits
from advdemo.server.service import AttackService
from advdemo.web.gradio_adapter import private_api
from advdemo.web.gradio_adapter.uploads import get_upload_path, store_output_file

# Gradio detects a disconnect or a cancellation only at a yield. Yields cost CPU time, so they
# are frequent only while a cancellation would free the model thread.
ACTIVE_YIELD_SECONDS, IDLE_YIELD_SECONDS = 0.25, 2
# Gradio admits more calls than --max-queue, so that the excess gets the scheduler's error message.
EXTRA_CONCURRENT_CALLS = 40
MAX_QUEUED_CALLS = 200


def get_concurrency_limit(limits: Limits) -> int:
    return limits.max_queue + EXTRA_CONCURRENT_CALLS


def _submit_job(service: AttackService, client: ClientQuota, image: object, options: object) -> str:
    if not isinstance(options, dict | None):
        raise InputError("options must be a dict, such as {'erase': 'Car'}.")
    raw_options = dict(options or {})
    labels = raw_options.pop("labels", None)
    config = AttackConfig.parse(raw_options)
    labels_path = None if labels is None else get_upload_path(service.cache, client, labels)
    image_path = get_upload_path(service.cache, client, image)
    sample, config = service.samples.load_sample(client, image_path, labels_path, config)
    return service.jobs.submit(client, sample, config)


def _stream_job(
    service: AttackService, client: ClientQuota, job_id: str, has_unread: Callable[[], bool]
) -> Iterator[Any]:
    """Yield the job's queue position until it finishes, then its image's path and its report."""
    status = JobStatus()
    try:
        while True:
            is_sole_user = status.queue_position is None and not status.is_shared
            timeout_seconds = ACTIVE_YIELD_SECONDS if is_sole_user else IDLE_YIELD_SECONDS
            status = service.jobs.poll(client, job_id, timeout_seconds, keep_alive=False)
            if status.result:
                break
            # A connected client has read the previous yield by now.
            if not has_unread():
                service.jobs.poll(client, job_id)
            yield None, {"place_in_queue": status.queue_position}
    except ResourceNotFoundError:
        raise InputError("The run ended, as no one read its progress; call it again.") from None
    finally:
        service.jobs.cancel(client, job_id)
    png, report = to_png(status.result.adversarial), build_report(status.result)
    # Gradio keeps a suspended generator alive, and the result holds large tensors.
    del status
    yield store_output_file(service.cache, client, "adversarial.png", png), report


def add_attack_endpoint(blocks: gr.Blocks, service: AttackService) -> None:
    def attack(image: object, options: object, request: gr.Request) -> Iterator[Any]:
        """Attack an image with the options of advdemo.attack. Return a PNG and a report."""
        session_hash = request.session_hash or secrets.token_hex()
        client = service.cache.get_client(f"session {session_hash}")
        try:
            job_id = _submit_job(service, client, image, options)
            yield from _stream_job(
                service,
                client,
                job_id,
                lambda: private_api.has_unread_messages(blocks, session_hash),
            )
        except InputError as error:
            raise gr.Error(str(error), print_exception=False) from None

    with blocks:
        inputs = [gr.File(label="image", visible=False), gr.JSON(label="options", visible=False)]
        outputs = [
            gr.Image(label="adversarial", format="png", visible=False),
            gr.JSON(label="report", visible=False),
        ]
        gr.Button(visible=False).click(
            attack,
            inputs,
            outputs,
            api_name="attack",
            preprocess=False,
            concurrency_limit=get_concurrency_limit(service.limits),
        )
    blocks.queue(api_open=False, max_size=MAX_QUEUED_CALLS)
    private_api.reduce_queue_polling(blocks)
    private_api.disable_url_downloads(*inputs)
