"""The data from which the page builds its controls, read from AttackConfig and the registries."""

import math
from typing import Any, Literal, get_args

from advdemo.attacks.registry import ATTACKS
from advdemo.content.examples import EXAMPLES
from advdemo.core.options import (
    CLASS_OPTIONS,
    GOAL_OPTIONS,
    SCALE_HINT,
    LossName,
    get_option_metadata,
)
from advdemo.core.sample import Sample
from advdemo.defences.registry import DEFENCES, TRANSFER_PREFIX, DefenceConfig
from advdemo.imaging.io import MAX_FILE_MEGABYTES, MAX_RESULT_MEGABYTES
from advdemo.models.registry import find_transfer_models, get_short_title
from advdemo.runner.config import METHOD_OPTIONS, AttackConfig
from advdemo.server.limits import Limits
from advdemo.server.model_allowlist import ModelAllowlist
from advdemo.server.samples import SampleService
from advdemo.web.join_url import render_qr_svg
from advdemo.web.schemas.base import Message, Schema

SIZE_CHOICES = (240, 320, 480, 640, 960, 1280, 1536)
RISPP_DESCRIPTION = "Guess single pixels (RISPP)"
_PLACEHOLDERS = {
    "into": "Whatever is next to it",
    "target": "Anything else",
    "label": "Unknown",
    "against": "None",
    "loss": "The goal's own",
    "size": "The model's own",
}


class OptionSchema(Schema):
    name: str
    title: str | None
    description: str | None
    default: Any
    placeholder: str | None
    scope: Literal["sample", "method"] | None
    kind: Literal["menu", "class", "switch", "text", "number"]
    choices: list[tuple[int | str, str]] | None = None
    range: tuple[float, float] | None = None
    slider: tuple[float, float, float] | None = None
    fraction_hint: str | None = None
    is_integer: bool = False


class PresetSchema(Schema):
    title: str
    description: str
    options: Message


class ConfigResponse(Schema):
    options: list[OptionSchema]
    presets: list[PresetSchema]
    methods: dict[str, Message]
    models: dict[str, Message]
    defences: dict[str, Message]
    examples: dict[str, str]
    transfer: str
    keep_hours: float
    max_megabytes: dict[str, int]
    join_link: dict[str, str] | None


def _get_choices(name: str, limits: Limits) -> list[tuple[Any, str]] | None:
    """Return the (value, label) pairs of an option with a menu, or None for any other."""
    if name == "size":
        return [(size, f"{size} pixels") for size in SIZE_CHOICES if size <= limits.max_size]
    if name == "against":
        return [
            (str(defence), defence.description) for defence in map(DefenceConfig.parse, DEFENCES)
        ]
    return [(loss, loss) for loss in get_args(LossName)] if name == "loss" else None


def _get_control_fields(name: str, limits: Limits) -> dict[str, Any]:
    """Return the OptionSchema fields that depend on the kind of control."""
    annotation, details = AttackConfig.model_fields[name].annotation, get_option_metadata(name)
    if (choices := _get_choices(name, limits)) is not None:
        return {"kind": "menu", "choices": choices}
    if name in CLASS_OPTIONS:
        return {"kind": "class"}
    if annotation is bool:
        return {"kind": "switch"}
    if "ge" not in details:
        return {"kind": "text"}
    maximum = limits.clamp_options({name: details["le"]})[name]
    fields: dict[str, Any] = {
        "kind": "number",
        "range": (details["ge"], maximum),
        "fraction_hint": SCALE_HINT if name in ("epsilon", "alpha") else None,
        "is_integer": float not in (annotation, *get_args(annotation)),
    }
    if "slider" in details:
        low, high, step = details["slider"]
        fields["slider"] = low, min(high, maximum), step
    return fields


def _build_options(limits: Limits) -> list[OptionSchema]:
    defaults = limits.clamp_options(AttackConfig().model_dump(mode="json"))
    scopes: dict[str, Any] = dict.fromkeys([*GOAL_OPTIONS, "size"], "sample")
    scopes |= dict.fromkeys(METHOD_OPTIONS, "method")
    return [
        OptionSchema(
            name=name,
            title=field.title,
            description=field.description,
            default=defaults[name],
            placeholder=_PLACEHOLDERS.get(name),
            scope=scopes.get(name),
            **_get_control_fields(name, limits),
        )
        for name, field in AttackConfig.model_fields.items()
    ]


def _build_presets(limits: Limits) -> list[PresetSchema]:
    """Return the buttons that set several options and start a run."""

    def build_preset(
        title: str, description: str, method: str, **overrides: object
    ) -> PresetSchema:
        options = {"method": method, **ATTACKS[method].defaults, **overrides}
        return PresetSchema(
            title=title, description=description, options=limits.clamp_options(options)
        )

    exhaustive = {"pixels_per_try": 1, "stop_when_fooled": False}
    return [
        build_preset(
            "Find the smallest ε", "The least change that still works", "smallest-epsilon"
        ),
        *(
            build_preset(f"{tries:,} tries", RISPP_DESCRIPTION, "rispp", tries=tries, **exhaustive)
            for tries in sorted({min(500, limits.max_tries), min(5000, limits.max_tries)})
        ),
        build_preset("Parallel", RISPP_DESCRIPTION, "parallel-rispp", stop_when_fooled=True),
    ]


def _format_duration(seconds: float, limit_seconds: float, can_stop_early: bool) -> str:
    if seconds > limit_seconds:
        return f"stops at {limit_seconds:g} s"
    rounded = 5 * round(seconds / 5) if seconds > 12 else max(1, round(seconds))
    duration = f"{rounded} s" if rounded < 100 else f"{seconds / 60:.0f} min"
    return f"{'up to' if can_stop_early else 'about'} {duration}"


def estimate_preset_durations(samples: SampleService, sample: Sample) -> dict[str, str]:
    """Map each RISPP preset's title to its formatted duration on an idle server."""
    limits, durations = samples.limits, samples.durations
    if not durations.has_timed(sample.model):
        return {}
    estimates = {}
    for preset in _build_presets(limits):
        config = AttackConfig.parse(preset.options)
        if preset.description == RISPP_DESCRIPTION and config.attack_spec.supports_task(
            sample.task
        ):
            step = durations.estimate_step_seconds(
                config.resolve_for_model(sample.model), math.prod(sample.size)
            )
            seconds = step * config.attack_spec.steps.get_count(config)
            estimates[preset.title] = _format_duration(
                seconds, limits.max_seconds, config.stop_when_fooled
            )
    return estimates


def build_config(limits: Limits, models: ModelAllowlist, join_url: str | None) -> ConfigResponse:
    return ConfigResponse(
        options=_build_options(limits),
        presets=_build_presets(limits),
        methods={
            name: {
                "title": method.title,
                "summary": method.summary,
                "group": method.group,
                "usesGradients": method.steps.uses_gradients,
                "options": method.options,
                "defaults": limits.clamp_options(method.defaults),
            }
            for name, method in ATTACKS.items()
        },
        models={
            name: {
                "title": title,
                "transferModels": [
                    (other, get_short_title(other))
                    for other in find_transfer_models(name, models.label_spaces)
                ],
            }
            for name, title in models.titles.items()
        },
        defences={
            name: {
                "title": defence.title,
                "descriptionPrefix": defence.description_prefix,
                "unit": defence.strength_format,
                "defaultStrength": defence.default_strength,
                "strengthRange": defence.strength_range,
                "isRandom": defence.is_random,
            }
            for name, defence in DEFENCES.items()
        },
        examples={name: example.title for name, example in EXAMPLES.items()},
        transfer=TRANSFER_PREFIX,
        keep_hours=limits.keep_hours,
        max_megabytes={"image": MAX_FILE_MEGABYTES, "result": MAX_RESULT_MEGABYTES},
        join_link={"url": join_url, "svg": render_qr_svg(join_url)} if join_url else None,
    )
