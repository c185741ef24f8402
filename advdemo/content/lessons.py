"""Lessons: Markdown files whose YAML head lists attack experiments."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from advdemo.content.examples import EXAMPLES
from advdemo.content.lesson_parser import parse_lesson_fields, read_lesson_text
from advdemo.defences.registry import TRANSFER_PREFIX
from advdemo.errors import InputError, format_value, match_name
from advdemo.models.registry import MODELS
from advdemo.paths import ASSETS
from advdemo.runner.config import AttackConfig
from advdemo.runner.defence_evaluation import normalize_defence_name, parse_defence


class Experiment(BaseModel):
    """One button of a lesson. The field names are the released keys of a lesson file."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    button: str
    recipe: dict[str, Any]
    """The attack options."""
    example: str | None = None
    photo: Path | None = None
    """An image path relative to the lesson file, instead of `example`."""
    survive: str | None = None
    """A defence, or a transfer model, to evaluate the result on."""
    map: bool = False
    """Whether to show the result's decision map."""
    outcome: str = ""
    expect: dict[str, tuple[float, float]] = {}
    """The (min, max) of each metric that `outcome` quotes, which the tests check."""

    def validate_references(self, directory: Path, models: Collection[str]) -> None:
        """Check the options, model, image and defence, and normalise them in place.

        `photo` is resolved against `directory`. Raises InputError if anything is unknown.
        """
        match_name(AttackConfig.parse(self.recipe).model, models, "model")
        if (self.example is None) == (self.photo is None):
            raise InputError(
                f"Experiment {format_value(self.button)} needs exactly one of example and photo."
            )
        if self.photo:
            self.photo = directory / self.photo
            if not self.photo.is_file():
                raise InputError(
                    f"There is no photo {format_value(self.photo.name)}; "
                    "put the file in the lesson's directory."
                )
        else:
            self.example = match_name(str(self.example), EXAMPLES, "example")
        if self.survive:
            if isinstance(model_name := parse_defence(self.survive), str):
                self.survive = f"{TRANSFER_PREFIX}:{match_name(model_name, models, 'model')}"
            self.survive = normalize_defence_name(self.survive)

    def get_paths(self) -> tuple[Path, Path | None]:
        """Return the paths of the experiment's image and of its label image, if it has one."""
        return (self.photo, None) if self.photo else EXAMPLES[str(self.example)].get_paths()


class Lesson(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    title: str
    experiments: list[Experiment] = Field(min_length=1)
    question: str
    predict: str
    explanation: str
    directory: Path
    """The directory of the lesson file, which contains its images."""

    @classmethod
    def read(cls, path: Path, models: Collection[str] = MODELS) -> Self:
        """Parse and validate the lesson at `path`, whose experiments may use only `models`.

        Raises InputError with the file name and the first problem.
        """
        try:
            fields = parse_lesson_fields(read_lesson_text(path))
            lesson = cls.model_validate(fields | {"directory": path.parent})
            for experiment in lesson.experiments:
                experiment.validate_references(path.parent, models)
        except ValidationError as error:
            first_error = error.errors()[0]
            problem = f"{' '.join(map(str, first_error['loc']))}: {first_error['msg'].lower()}."
        except InputError as error:
            problem = str(error)
        else:
            return lesson
        raise InputError(f"The lesson {format_value(path.name)} cannot be used. {problem}")


def _get_natural_sort_key(path: Path) -> str:
    """Return the file name with its numbers zero-padded, so that 9 sorts before 10."""
    return re.sub(r"\d+", lambda match: match[0].zfill(9), path.name)


def read_lessons(
    custom_directory: Path | None = None, models: Collection[str] = MODELS
) -> list[Lesson]:
    """Return the bundled lessons and then those in `custom_directory`, each sorted by file name.

    Raises InputError if a lesson is invalid or `custom_directory` contains none.
    """
    lessons: list[Lesson] = []
    for directory in filter(None, (ASSETS / "lessons", custom_directory)):
        paths = sorted(directory.glob("[!.]*.[mM][dD]"), key=_get_natural_sort_key)
        if not paths:
            raise InputError(
                f"{format_value(str(directory))} contains no .md files; check --lessons."
            )
        lessons += (Lesson.read(path, models) for path in paths)
    return lessons
