"""Routes of the Map tab. The page requests each refinement, so work stops when it is closed."""

import math
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from advdemo.analysis.decision_grid import (
    DEFAULT_SECONDS,
    GRID_RADIUS,
    GRID_SIDE,
    POINTS_PER_UNIT,
    DecisionGrid,
)
from advdemo.analysis.perturbation_plane import PerturbationPlane
from advdemo.core.tensors import compute_reference_logits
from advdemo.runner.record import AttackRecord
from advdemo.server.errors import ResourceNotFoundError
from advdemo.visualization.annotations import LegendEntry
from advdemo.visualization.decision_map import AXIS_LABELS, PATH_LABEL, DecisionMap
from advdemo.web.routers.dependencies import DROPPED_FRAME, Client, Service, to_json_response
from advdemo.web.schemas.base import Message, OverlaySchema, Schema, encode_array, serialize_overlay

REFINEMENT_SECONDS = 0.25
MapCoordinate = Annotated[float, Query(ge=-GRID_RADIUS, le=GRID_RADIUS)]
router = APIRouter(prefix="/results/{result_id}")


class MapResponse(Schema):
    width: int
    height: int
    pixels: str
    legend: list[LegendEntry]
    summary: str
    point_count: int
    is_finished: bool


class FirstMapResponse(MapResponse):
    """Adds the fields that do not change between refinements."""

    radius: float
    points_per_unit: int
    axes: tuple[str, str]
    path: Message
    budget: Message
    warning: str


class PointResponse(OverlaySchema):
    outcome: str
    linf: int
    perturbation: str


def _get_plane(service: Service, client: Client, result_id: str) -> PerturbationPlane:
    return service.results.get_or_compute(client, result_id, "plane", PerturbationPlane.from_record)


@router.get("/map/{index}")
def refine_map(
    service: Service, client: Client, result_id: str, index: Annotated[int, Path(ge=0)]
) -> Response:
    """Return the decision map after refinement `index`, which continues from `index - 1`."""
    get_or_compute = partial(service.results.get_or_compute, client, result_id)

    def raise_not_found(_: AttackRecord) -> DecisionGrid:
        raise ResourceNotFoundError("map", result_id)

    def refine(_: AttackRecord) -> DecisionGrid:
        return previous.refine(plane, REFINEMENT_SECONDS)

    def is_finished(grid: DecisionGrid) -> bool:
        return grid.is_complete or grid.seconds >= min(DEFAULT_SECONDS, service.limits.max_seconds)

    plane = _get_plane(service, client, result_id)
    previous = get_or_compute(f"map {index - 1}", raise_not_found) if index else DecisionGrid()
    grid = previous
    if not is_finished(previous):
        # After their first response, all maps together have one job's share of the model thread.
        grid = get_or_compute(
            f"map {index}", refine, uses_model=True, queue_key="maps" if index else None
        )
    decision_map = DecisionMap(plane, grid)
    response = MapResponse(
        width=GRID_SIDE,
        height=GRID_SIDE,
        pixels=encode_array(decision_map.pixels),
        legend=list(decision_map.legend),
        summary=decision_map.summary,
        point_count=grid.point_count,
        is_finished=is_finished(grid),
    )
    if index == 0:
        response = FirstMapResponse(
            **vars(response),
            radius=GRID_RADIUS,
            points_per_unit=POINTS_PER_UNIT,
            axes=AXIS_LABELS,
            path={"name": PATH_LABEL, "points": plane.path},
            budget={"name": decision_map.budget_label, "points": plane.budget_outline},
            warning=decision_map.warning,
        )
    return to_json_response(response)


@router.get("/point")
def predict_point(
    service: Service, client: Client, result_id: str, along: MapCoordinate, across: MapCoordinate
) -> Response:
    """Return the image at one point of the map, with its prediction."""
    plane = _get_plane(service, client, result_id)
    sample, goal = plane.sample, plane.goal
    formatter = sample.task.build_formatter(goal)

    def predict() -> PointResponse:
        image = plane.build_image(along, across)
        logits = compute_reference_logits(sample.model, image)
        perturbation = image.astype("i2") - sample.original
        prediction = sample.decode_prediction(logits)
        return PointResponse(
            **serialize_overlay(formatter.build_overlay(prediction), sample.model),
            outcome=formatter.format_summary(goal.compute_score(logits), prediction),
            linf=int(abs(perturbation).max()),
            perturbation=encode_array(perturbation),
        )

    response = service.run_live_inference(client, sample.model, math.prod(sample.size), predict)
    return to_json_response(response or DROPPED_FRAME)
