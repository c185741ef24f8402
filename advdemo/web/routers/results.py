"""Routes for running an attack, importing a result, and the data derived from a result."""

from typing import Annotated

from fastapi import APIRouter, Body, Response
from pydantic import Field

from advdemo.defences.registry import DefenceConfig
from advdemo.errors import match_name
from advdemo.runner.config import AttackConfig
from advdemo.runner.defence_evaluation import evaluate_defence, evaluate_transfer, parse_defence
from advdemo.runner.record import AttackRecord
from advdemo.runner.scoring import parse_scoring_config
from advdemo.storage.archive_writer import create_zip
from advdemo.storage.result_format import serialize_required_files
from advdemo.web.downloads import DOWNLOADS
from advdemo.web.routers.dependencies import (
    Client,
    SampleRequest,
    Service,
    to_file_response,
    to_json_response,
)
from advdemo.web.routers.inputs import load_source
from advdemo.web.schemas.base import Schema, encode_array
from advdemo.web.schemas.results import (
    DefenceResponse,
    PreviewSchema,
    ResultSchema,
    build_defence_response,
    build_history,
    build_preview,
    build_result,
)
from advdemo.web.schemas.samples import ImageReference, SampleSchema, build_sample

router = APIRouter()


class PollRequest(Schema):
    source: ImageReference
    timeout_seconds: float = Field(0, ge=0)


class PollResponse(Schema):
    queue_position: int | None
    seconds_left: float | None
    preview: PreviewSchema | None
    is_finished: bool
    result: ResultSchema | None


@router.post("/jobs")
def submit_job(service: Service, client: Client, body: SampleRequest) -> Response:
    sample, config = load_source(service, client, body.source, AttackConfig.parse(body.options))
    return to_json_response({"id": service.jobs.submit(client, sample, config)})


@router.post("/jobs/{job_id}")
def poll_job(service: Service, client: Client, job_id: str, body: PollRequest) -> Response:
    status = service.jobs.poll(client, job_id, body.timeout_seconds, build_preview)
    result = build_result(status.result_id, status.result, body.source) if status.result else None
    response = PollResponse(
        queue_position=status.queue_position,
        seconds_left=status.seconds_left,
        preview=status.preview,
        is_finished=status.is_finished,
        result=result,
    )
    return to_json_response(response)


@router.post("/jobs/{job_id}/stop")
def stop_job(service: Service, client: Client, job_id: str) -> Response:
    service.jobs.stop(client, job_id)
    return to_json_response({})


class ScoreRequest(SampleRequest):
    upload: str


class ImportResponse(Schema):
    sample: SampleSchema
    result: ResultSchema


class SensitivityResponse(Schema):
    sensitivity: str
    signed: str


@router.post("/results")
def import_result(
    service: Service, client: Client, upload: Annotated[str, Body(embed=True)]
) -> Response:
    result_id = service.results.import_result(client, upload)
    result = service.results.load(client, result_id)
    sample = build_sample(service.samples, result.sample, result.config.size)
    return to_json_response(
        ImportResponse(sample=sample, result=build_result(result_id, result, ImageReference()))
    )


@router.post("/scores")
def score_upload(service: Service, client: Client, body: ScoreRequest) -> Response:
    sample, config = load_source(service, client, body.source, parse_scoring_config(body.options))
    result_id = service.results.score_upload(client, sample, body.upload, config)
    result = service.results.load(client, result_id)
    return to_json_response(build_result(result_id, result, body.source))


@router.get("/results/{result_id}/backup")
def get_backup(service: Service, client: Client, result_id: str) -> Response:
    """Return the smallest archive that `import_result` accepts."""
    archive = service.results.get_or_compute(
        client, result_id, "backup", lambda result: create_zip(serialize_required_files(result))
    )
    return to_file_response(archive)


@router.get("/results/{result_id}/history")
def get_history(service: Service, client: Client, result_id: str) -> Response:
    history = service.results.get_or_compute(client, result_id, "history", build_history)
    return to_json_response(history)


@router.get("/results/{result_id}/files/{name}")
def download_file(service: Service, client: Client, result_id: str, name: str) -> Response:
    name = match_name(name, DOWNLOADS, "download")
    content = service.results.get_or_compute(client, result_id, name, DOWNLOADS[name])
    return to_file_response(content)


@router.get("/results/{result_id}/sensitivity")
def get_sensitivity(service: Service, client: Client, result_id: str) -> Response:
    def compute(result: AttackRecord) -> SensitivityResponse:
        magnitude, signed = service.jobs.gradients.compute_sensitivity(result.sample, result.config)
        return SensitivityResponse(sensitivity=encode_array(magnitude), signed=encode_array(signed))

    return to_json_response(
        service.results.get_or_compute(client, result_id, "sensitivity", compute, uses_model=True)
    )


@router.get("/results/{result_id}/defence")
def get_defence_result(service: Service, client: Client, result_id: str, spec: str) -> Response:
    """Rescore the result after an input transform or on another model, such as "jpeg:75"."""
    parsed = parse_defence(spec)
    # Load a model here, so that its download does not block the model thread.
    defence = parsed if isinstance(parsed, DefenceConfig) else service.models.get_model(parsed)

    def compute(result: AttackRecord) -> DefenceResponse:
        if isinstance(defence, DefenceConfig):
            return build_defence_response(evaluate_defence(result, defence))
        return build_defence_response(evaluate_transfer(result, defence))

    name = f"defence {parsed}"
    return to_json_response(
        service.results.get_or_compute(client, result_id, name, compute, uses_model=True)
    )
