"""The limits that a server enforces. They do not apply to the command line or the Python API."""

import os
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from advdemo.errors import InputError, format_value

# Rasterising a brush cannot be interrupted, so its size is bounded.
MAX_BRUSH_RADIUS, MAX_BRUSH_POINTS = 200, 10_000


def get_variable_name(name: str) -> str:
    """Return the name of the environment variable for the setting `name`."""
    return f"ADVDEMO_{name.upper()}"


class Limits(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    max_iterations: int = Field(200, ge=1, description="Maximum iterations per run.")
    max_tries: int = Field(20_000, ge=1, description="Maximum tries per run.")
    max_size: int = Field(960, ge=32, description="Maximum image size for a segmenter.")
    max_seconds: float = Field(120, gt=0, description="Maximum compute time per run.")
    max_queue: int = Field(60, ge=1, le=1000, description="Maximum active and queued runs.")
    keep_hours: float = Field(4, gt=0, description="Lifetime of unused uploads and results.")
    max_disk: int = Field(2000, ge=1, description="Disk cache size in megabytes.")
    max_memory: int = Field(4000, ge=1000, description="Memory limit in megabytes.")

    @classmethod
    def parse(cls, flags: Mapping[str, Any]) -> Self:
        """Read each limit from `flags`, or else from its environment variable."""
        raw_values = {
            name: flags.get(name) or os.environ.get(get_variable_name(name))
            for name in cls.model_fields
        }
        try:
            return cls.model_validate({name: value for name, value in raw_values.items() if value})
        except ValidationError as error:
            detail = error.errors()[0]
            name, problem = detail["loc"][0], detail["msg"].lower()
            raise InputError(
                f"The limit {name} cannot be {format_value(detail['input'])}: {problem}."
            ) from None

    def check_options(self, options: Mapping[str, Any]) -> None:
        """Raise InputError if an attack option exceeds its limit."""
        strokes = options.get("brush") or ()
        point_count = sum(len(stroke) // 2 for stroke in strokes)
        radius = max((stroke[0] for stroke in strokes), default=0)
        if point_count > MAX_BRUSH_POINTS or radius > MAX_BRUSH_RADIUS:
            raise InputError(
                f"This server allows a brush up to {MAX_BRUSH_RADIUS} in radius, with "
                f"{MAX_BRUSH_POINTS:,} points in all; paint less."
            )
        for name, limit in self._option_limits.items():
            if (options.get(name) or 0) > limit:
                raise InputError(
                    f"This server allows {name} up to {limit:,}, not {options[name]:,}; lower it, "
                    f"or start a server with a higher --max-{name}."
                )

    def clamp_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return `options` with each value lowered to its limit."""
        limits = self._option_limits
        return {
            name: min(value, limits[name]) if value and name in limits else value
            for name, value in options.items()
        }

    @property
    def _option_limits(self) -> dict[str, int]:
        return {"iterations": self.max_iterations, "tries": self.max_tries, "size": self.max_size}
