"""Python objects in the disk cache. Only the server writes these pickles, and none is served."""

import contextlib
import dataclasses
import pickle
from collections.abc import Callable
from typing import Any, BinaryIO

from advdemo.models.model import Model
from advdemo.server.disk_cache import ClientQuota, DiskCache
from advdemo.server.memory_limiter import MemoryLimiter


class ModelPickler(pickle.Pickler):
    """Pickles a Model as its name, and a dataclass without its cached properties."""

    def persistent_id(self, value: object) -> str | None:
        return value.name if isinstance(value, Model) else None

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, type) or not dataclasses.is_dataclass(value):
            return NotImplemented
        state = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return object.__new__, (type(value),), state


class ModelUnpickler(pickle.Unpickler):
    """Reads the output of ModelPickler, resolving model names with `get_model`."""

    def __init__(self, file: BinaryIO, get_model: Callable[[str], Model]) -> None:
        super().__init__(file)
        self._get_model = get_model

    def persistent_load(self, name: str) -> Model:
        return self._get_model(name)


@dataclasses.dataclass
class ObjectCache:
    """Immutable values by key, on disk so that memory does not grow with the number of clients."""

    disk: DiskCache
    memory: MemoryLimiter
    get_model: Callable[[str], Model]

    def put(self, client: ClientQuota, key: str, value: object) -> None:
        """Store `value`, unless `key` exists already. Either way `client` becomes an owner."""
        if not self.disk.get_path(client, key):
            with self.disk.open_writer(client) as writer:
                ModelPickler(writer, protocol=5).dump(value)
                writer.commit(key)

    def get(self, client: ClientQuota, key: str) -> Any:
        """Return the value for `key`, or None on a miss."""
        if path := self.disk.get_path(client, key):
            with (
                contextlib.suppress(FileNotFoundError),
                self.memory.reserve(2 * path.stat().st_size),
                path.open("rb") as file,
            ):
                return ModelUnpickler(file, self.get_model).load()
        return None
