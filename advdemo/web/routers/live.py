"""Routes of the Stickers tab. Each predicts one frame, and stores no camera frame."""

import contextlib
import io
import math
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import Annotated, Any, Literal, NamedTuple

from fastapi import APIRouter, Body, Response
from PIL import Image
from pydantic import BaseModel

from advdemo.core.goal import Goal
from advdemo.core.masks import resolve_patch_placement
from advdemo.core.overlay import Overlay
from advdemo.core.sample import Sample
from advdemo.datasets.video import Video
from advdemo.errors import InputError
from advdemo.imaging.io import Pixels, to_png
from advdemo.imaging.patch_transform import DEFAULT_PATCH_AREA
from advdemo.imaging.resize import DEFAULT_MAX_SIDE
from advdemo.paths import BUNDLED_CLIP
from advdemo.runner.config import AttackConfig
from advdemo.runner.preprocessing import load_sample, predict_sample, preprocess_image
from advdemo.server.executors import decoding_executor, rendering_executor
from advdemo.universal.apply_image import (
    build_apply_config,
    clear_goal_options,
    get_goal_error,
    perturb_image,
)
from advdemo.universal.artifact import LearnedPerturbation
from advdemo.universal.example_video import VIDEO_NOISE_NAME, iterate_validation_frames
from advdemo.universal.print_export import DIAMETER_RANGE_CM, render_printable
from advdemo.web.routers.dependencies import (
    DROPPED_FRAME,
    Client,
    SampleRequest,
    Service,
    to_file_response,
    to_json_response,
)
from advdemo.web.schemas.base import (
    CanvasSchema,
    Message,
    OverlaySchema,
    Schema,
    build_canvas,
    build_clean_overlay,
    encode_array,
    encode_base64,
    serialize_overlay,
)
from advdemo.web.schemas.samples import ImageReference

MAX_NAMED_CLASSES = 3
BUNDLED_PERTURBATIONS = {"sticker": "toaster", "noise": "no-pedestrians", "clip": VIDEO_NOISE_NAME}
router = APIRouter(prefix="/live")
# By frame index. These are the same for every client.
_clip_responses: dict[int, "LiveFrameResponse"] = {}


class LiveOverlaySchema(OverlaySchema):
    perturbation: str | None = None
    jpeg: str | None = None


class LiveFrameResponse(Schema):
    verdict: str
    after: LiveOverlaySchema
    before: LiveOverlaySchema | None = None
    sample: CanvasSchema | None = None
    state: Literal["fooled", "done"] | None = None
    note: str = ""


class ApplyRequest(BaseModel):
    source: ImageReference
    mode: Literal["sticker", "noise"]
    model: str
    placement: Any = None


class PerturbedSample(NamedTuple):
    clean: Sample
    perturbed: Sample
    goal: Goal | None
    """None if the clean prediction has nothing to attack."""
    note: str = ""


def _apply_perturbation(
    learned: LearnedPerturbation, sample: Sample, config: AttackConfig
) -> PerturbedSample:
    """Apply `learned` and predict with the reference model. Drop a goal that `sample` rules out."""
    perturbed = sample.with_image(perturb_image(learned, sample, config))
    note = ""
    if reason := get_goal_error(sample, config):
        config = clear_goal_options(config)
        if get_goal_error(sample, config):
            return PerturbedSample(sample, perturbed, goal=None)
        note = f"{reason}, so this tells only what else changed."
    return PerturbedSample(sample, perturbed, sample.task.build_goal(sample, config), note)


def _encode_jpeg(pixels: Pixels) -> str:
    """Encode a video frame for display. Lossless frames would saturate a classroom's network."""
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=80)
    return encode_base64(file.getvalue())


def _build_live_overlay(overlay: Overlay, sample: Sample, **image: Any) -> LiveOverlaySchema:
    # This tab does not draw the confidence map, which is the largest layer.
    fields = serialize_overlay(replace(overlay, confidence=None), sample.model)
    return LiveOverlaySchema(**fields, **image)


def _describe_prediction(sample: Sample) -> str:
    classes = ", ".join(islice(sample.prediction.class_summaries.values(), MAX_NAMED_CLASSES))
    return f"The model sees {sample.prediction.overlay.caption or classes or 'nothing'}."


def _build_perturbed_frame(sample: PerturbedSample, *, is_video: bool) -> LiveFrameResponse:
    """Send a video frame as two JPEGs, and a still image, which the page has, as a difference."""
    clean, perturbed, goal, note = sample
    before, after = clean.prediction.overlay, perturbed.prediction.overlay
    fields: dict[str, Any] = {"verdict": _describe_prediction(perturbed), "note": note}
    if goal:
        formatter = clean.task.build_formatter(goal)
        before = build_clean_overlay(clean, formatter)
        after = formatter.build_overlay(perturbed.prediction)
        score = goal.compute_score(perturbed.logits)
        fields["verdict"] = f"{formatter.format_headline(score, perturbed.prediction)}."
        fields["state"] = "fooled" if goal.is_convincing(score, perturbed.prediction) else "done"
    if is_video:
        fields["sample"] = build_canvas(clean)
        fields["before"] = _build_live_overlay(before, clean, jpeg=_encode_jpeg(clean.original))
        fields["after"] = _build_live_overlay(after, clean, jpeg=_encode_jpeg(perturbed.original))
    else:
        perturbation = encode_array(perturbed.original - clean.original)
        fields["before"] = _build_live_overlay(before, clean)
        fields["after"] = _build_live_overlay(after, clean, perturbation=perturbation)
    return LiveFrameResponse(**fields)


@cache
def _load_perturbation(mode: str) -> LearnedPerturbation:
    return LearnedPerturbation.load(BUNDLED_PERTURBATIONS[mode])


@cache
def _load_clip_frames() -> list[Pixels]:
    return list(iterate_validation_frames())


@cache
def _describe_modes() -> Message:
    """Return the attack options and display data of each mode of the Stickers tab."""
    modes: Message = {mode: _load_perturbation(mode).options for mode in BUNDLED_PERTURBATIONS}
    png = encode_base64(to_png(_load_perturbation("sticker").pixels))
    modes["sticker"] |= {"png": png, "area": DEFAULT_PATCH_AREA, "centimetres": DIAMETER_RANGE_CM}
    frame_count = len(_load_perturbation("clip").report.held_back)
    modes["clip"] |= {
        "frameRate": float(Video.open(BUNDLED_CLIP).frame_rate),
        "frameCount": frame_count,
    }
    return modes | {"camera": {"model": modes["sticker"]["model"]}}


def _check_frame_header(frame: bytes, max_side: int) -> None:
    with contextlib.suppress(Exception), Image.open(io.BytesIO(frame), formats=["JPEG"]) as image:
        if max(image.size) <= max_side:
            return
    raise InputError(f"A frame must be a JPEG of at most {max_side} pixels a side; send one.")


def _load_inputs(
    service: Service, client: Client, body: ApplyRequest
) -> tuple[LearnedPerturbation, Sample, AttackConfig]:
    """Return the perturbation, sample and config, without a goal that the model cannot have."""
    learned, model = _load_perturbation(body.mode), service.models.get_model(body.model)
    config = build_apply_config(learned, {"model": model.name, "place": body.placement})
    try:
        config = config.resolve_for_model(model)
    except InputError:
        config = clear_goal_options(config).resolve_for_model(model)
    sample, _ = service.samples.load_sample(client, body.source.resolve_files()[0], None, config)
    return learned, sample, config


@router.get("")
def get_live_config(service: Service) -> Response:
    max_side = min(DEFAULT_MAX_SIDE, service.limits.max_size)
    return to_json_response(_describe_modes() | {"maxSide": max_side})


@router.post("/image")
def predict_perturbed_image(service: Service, client: Client, body: ApplyRequest) -> Response:
    """Apply a bundled patch or noise to the client's image, and return both predictions."""
    learned, sample, config = _load_inputs(service, client, body)
    infer = partial(_apply_perturbation, learned, sample, config)
    prediction = service.run_live_inference(client, sample.model, math.prod(sample.size), infer)
    if prediction is None:
        return to_json_response(DROPPED_FRAME)
    return to_json_response(_build_perturbed_frame(prediction, is_video=False))


@router.post("/image.png")
def download_perturbed_image(service: Service, client: Client, body: ApplyRequest) -> Response:
    learned, sample, config = _load_inputs(service, client, body)
    png = rendering_executor.call(client, lambda: to_png(perturb_image(learned, sample, config)))
    return to_file_response(png)


@router.get("/patch.pdf")
def download_printable_patch(client: Client, centimetres: float) -> Response:
    patch: Any = _load_perturbation("sticker").perturbation
    pdf = rendering_executor.call(client, lambda: render_printable(patch, centimetres, ".pdf"))
    return to_file_response(pdf)


@router.post("/placement")
def get_default_placement(service: Service, client: Client, body: SampleRequest) -> Response:
    """Return where an attack with these options would put its patch."""
    config = AttackConfig.parse(body.options)
    sample, _ = service.samples.load_sample(client, body.source.resolve_files()[0], None, config)

    def compute_placement() -> Message:
        goal = sample.task.build_goal(sample, config.resolve_for_sample(sample))
        return {"placement": resolve_patch_placement(sample.size, config, goal.object_mask)}

    return to_json_response(decoding_executor.call(client, compute_placement))


@router.get("/clip/{index}")
def predict_clip_frame(service: Service, client: Client, index: int) -> Response:
    """Return one frame of the bundled clip, predicted with and without its noise."""
    frames = _load_clip_frames()
    if not 0 <= index < len(frames):
        raise InputError(f"The clip has frames 0 to {len(frames) - 1}; choose one of them.")
    if index not in _clip_responses:
        learned, frame = _load_perturbation("clip"), frames[index]
        config = build_apply_config(learned, {})
        model = service.models.get_model(config.model)

        def infer() -> PerturbedSample:
            return _apply_perturbation(learned, load_sample(frame, model, size=config.size), config)

        if prediction := service.run_live_inference(client, model, frame[..., 0].size, infer):
            _clip_responses[index] = _build_perturbed_frame(prediction, is_video=True)
    return to_json_response(_clip_responses.get(index, DROPPED_FRAME))


@router.post("/camera")
def predict_camera_frame(
    service: Service,
    client: Client,
    model: str,
    frame: Annotated[bytes, Body(media_type="image/jpeg")] = b"",
) -> Response:
    _check_frame_header(frame, min(DEFAULT_MAX_SIDE, service.limits.max_size))
    network = service.models.get_model(model)
    preprocessed = decoding_executor.call(client, lambda: preprocess_image(frame, network))
    pixel_count = preprocessed.original[..., 0].size
    sample = service.run_live_inference(
        client, network, pixel_count, lambda: predict_sample(preprocessed, network)
    )
    if sample is None:
        return to_json_response(DROPPED_FRAME)
    overlay = sample.prediction.overlay
    after = _build_live_overlay(overlay, sample, jpeg=_encode_jpeg(sample.original))
    verdict = _describe_prediction(sample)
    return to_json_response(
        LiveFrameResponse(verdict=verdict, sample=build_canvas(sample), after=after)
    )
