"""The request parameters and response types that all routers share."""

from typing import Annotated, Any

import numpy as np
from fastapi import Depends, Header, Request, Response
from pydantic import BaseModel, TypeAdapter

from advdemo.server.disk_cache import ClientQuota
from advdemo.server.service import AttackService
from advdemo.web.schemas.base import Message, Schema
from advdemo.web.schemas.samples import ImageReference

DROPPED_FRAME = {"dropped": True}
# On a shared computer, no image may outlive the session in the browser's HTTP cache.
_NO_STORE = {"Cache-Control": "no-store"}
_serializer = TypeAdapter[Any](Any)


class SampleRequest(BaseModel):
    source: ImageReference
    options: dict[str, Any] = {}


async def _get_service(request: Request) -> AttackService:
    service: AttackService = request.state.service
    return service


Service = Annotated[AttackService, Depends(_get_service)]


async def _get_client(
    service: Service,
    client_id: Annotated[str, Header(alias="X-Client-Id", min_length=16, max_length=128)],
) -> ClientQuota:
    """Resolve the client once, so that a request stores nothing after its data was deleted."""
    return service.cache.get_client(client_id)


Client = Annotated[ClientQuota, Depends(_get_client)]


def to_json_response(body: Schema | Message) -> Response:
    """Serialise on the request's thread; FastAPI would do so on the event loop."""
    content = _serializer.dump_json(
        body, by_alias=True, exclude_unset=True, fallback=np.generic.item
    )
    return Response(content, headers=_NO_STORE, media_type="application/json")


def to_file_response(content: bytes) -> Response:
    return Response(content, headers=_NO_STORE, media_type="application/octet-stream")
