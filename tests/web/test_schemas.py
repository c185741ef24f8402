"""The JSON that the page receives."""

import dataclasses
import json

import pytest
import torch

import advdemo
from advdemo.core.overlay import Box
from advdemo.server.time_estimation import DurationEstimator
from advdemo.visualization.annotations import Annotation
from advdemo.web.routers.dependencies import to_json_response
from advdemo.web.schemas.base import AnnotationSchema, BoxSchema
from advdemo.web.schemas.config import estimate_preset_durations
from advdemo.web.schemas.results import build_result
from advdemo.web.schemas.samples import ImageReference, build_sample
from tests.support.networks import IMAGE, build_scripted_model, build_tiny_model, get_goal_options


def to_json(schema):
    return json.loads(to_json_response(schema).body)


@pytest.mark.parametrize(
    ("task", "layer"),
    [("classification", "bars"), ("segmentation", "labels"), ("detection", "boxes")],
)
def test_overlays_contain_only_the_layers_of_their_task(service, task, layer):
    options = {"method": "precise", "epsilon": 32, "iterations": 8} | get_goal_options(task)
    result = advdemo.attack(IMAGE, build_tiny_model(task), **options)
    sample = to_json(build_sample(service.samples, result.sample, None))
    body = to_json(build_result("id", result, ImageReference()))
    for overlay in (sample, body["goal"]["before"], body["frames"][0]):
        assert overlay.keys() & {"bars", "labels", "boxes"} == {layer}
    assert body["goal"]["before"]["caption"] != body["frames"][0]["caption"]
    assert (sample["groundTruth"], sample["nativeSize"], body["sweep"]) == (None, None, None)


def test_sample_without_detections_has_empty_layers(service):
    logits = torch.full((4, 7), -9.0)
    sample = advdemo.predict(
        IMAGE, build_scripted_model("detection", logits, logits, ["ant", "bee", "cat"])
    )
    body = to_json(build_sample(service.samples, sample, None))
    assert (body["boxes"], body["annotations"], body["caption"]) == ([], [], "nothing")


@pytest.mark.parametrize(("schema", "source"), [(BoxSchema, Box), (AnnotationSchema, Annotation)])
def test_schema_has_every_field_of_its_dataclass(schema, source):
    assert schema.model_fields.keys() >= {field.name for field in dataclasses.fields(source)}


def test_preset_durations_are_rounded_and_name_the_time_limit(service, street, monkeypatch):
    sample = advdemo.predict(street, "camvid-mobile")
    assert estimate_preset_durations(service.samples, sample) == {}
    service.samples.durations.time_forward_pass(sample.model, lambda: sample)
    monkeypatch.setattr(DurationEstimator, "estimate_step_seconds", lambda *_: 0.084)
    assert estimate_preset_durations(service.samples, sample) == {
        "500 tries": "about 40 s",
        "5,000 tries": "stops at 120 s",
        "Parallel": "up to 25 s",
    }


def test_only_first_map_response_has_the_static_fields(http):
    source = {"example": "pedestrians"}
    options = {"model": "camvid-mobile", "size": 64, "iterations": 1}
    job_id = http.post("advdemo/api/jobs", json={"source": source, "options": options}).json()["id"]
    poll = {"source": source, "timeoutSeconds": 1}
    while not (status := http.post(f"advdemo/api/jobs/{job_id}", json=poll).json())["isFinished"]:
        pass
    map_url = f"advdemo/api/results/{status['result']['id']}/map"
    first, second = (http.get(f"{map_url}/{index}").json() for index in (0, 1))
    assert first.keys() - second.keys() == {
        "radius",
        "pointsPerUnit",
        "axes",
        "path",
        "budget",
        "warning",
    }
    assert second["pointCount"] >= first["pointCount"] > 0
    assert http.get(f"{map_url}/9").json()["missing"] == "map"
