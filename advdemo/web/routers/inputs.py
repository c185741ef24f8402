"""Routes for an attack's inputs: the page's config, links, lessons, uploads and samples."""

from typing import Annotated

from fastapi import APIRouter, Body, Request, Response

from advdemo.core.sample import Sample
from advdemo.errors import InputError
from advdemo.imaging.io import read_file
from advdemo.recommendation.model_selection import get_model_warning, suggest_model
from advdemo.runner.config import AttackConfig
from advdemo.tasks.registry import get_task
from advdemo.web.routers.dependencies import (
    Client,
    SampleRequest,
    Service,
    to_file_response,
    to_json_response,
)
from advdemo.web.schemas.base import Message, Schema
from advdemo.web.schemas.config import build_config
from advdemo.web.schemas.samples import (
    ImageReference,
    SampleSchema,
    build_sample,
    build_settings,
    parse_link,
)

router = APIRouter()


@router.get("/config")
def get_config(service: Service, request: Request) -> Response:
    join_url = next(iter(request.state.get_join_urls()), None)
    return to_json_response(build_config(service.limits, service.models, join_url))


@router.post("/link")
def resolve_link(query: Annotated[str, Body(embed=True)]) -> Response:
    return to_json_response(parse_link(query))


@router.get("/lessons")
def get_lessons(request: Request) -> Response:
    return to_json_response({"lessons": request.state.render_lessons()})


@router.get("/lessons/{lesson_index}/{experiment_index}/image")
def get_lesson_image(request: Request, lesson_index: int, experiment_index: int) -> Response:
    try:
        image, _ = request.state.lessons[lesson_index].experiments[experiment_index].get_paths()
    except IndexError:
        raise InputError("The lessons have changed; reload the page.") from None
    return to_file_response(read_file(image))


class SampleResponse(Schema):
    sample: SampleSchema
    settings: Message


def load_source(
    service: Service, client: Client, source: ImageReference, config: AttackConfig
) -> tuple[Sample, AttackConfig]:
    """Call `load_sample` for `source`, ignoring its labels if the model's task takes none."""
    image, labels = source.resolve_files()
    if not get_task(service.models.get_model(config.model)).uses_label_images:
        labels = None
    return service.samples.load_sample(client, image, labels, config)


@router.post("/uploads")
async def upload_file(service: Service, client: Client, request: Request) -> Response:
    with service.samples.receive_upload(client) as upload:
        async for chunk in request.stream():
            upload.write(chunk)
    return to_json_response({"id": upload.id})


@router.post("/samples")
def get_sample(service: Service, client: Client, body: SampleRequest) -> Response:
    config = AttackConfig.parse(body.options)
    if not service.models.get_model(config.model).stride:
        config = config.model_copy(update={"size": None})
    sample, config = load_source(service, client, body.source, config)
    response = SampleResponse(
        sample=build_sample(service.samples, sample, config.size),
        settings=build_settings(config, sample),
    )
    return to_json_response(response)


@router.post("/recommendation")
def recommend_model(service: Service, client: Client, body: SampleRequest) -> Response:
    """Recommend a model for the image, or return a warning about the one in the options."""

    def predict(model: str) -> Sample:
        image, _ = body.source.resolve_files()
        config = AttackConfig.parse({"model": model})
        return service.samples.load_sample(client, image, None, config)[0]

    if "model" not in body.options:
        return to_json_response(suggest_model(predict, service.models.get_model)._asdict())
    model = service.models.get_model(body.options["model"]).name
    warning = get_model_warning(model, predict, body.source.example)
    return to_json_response({"model": model, "warning": warning})


@router.delete("/client")
def delete_client_data(service: Service, client: Client) -> Response:
    service.delete_client_data(client.client_id)
    return to_json_response({})
