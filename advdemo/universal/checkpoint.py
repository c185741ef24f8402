"""Saving and restoring the optimizer state, so that `learn` can resume."""

from dataclasses import dataclass

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from advdemo.errors import InputError, format_value
from advdemo.evaluation.migration import compute_legacy_fingerprint
from advdemo.evaluation.model_fingerprint import compute_model_fingerprint, is_same_model
from advdemo.models.model import Model
from advdemo.outputs.directory import OVERWRITE_HINT, OutputDirectory, UnmanagedFileError
from advdemo.universal.artifact import CHECKPOINT_FILE
from advdemo.universal.optimizer import OptimizerState


def migrate_settings(settings: dict[str, str], model: Model) -> dict[str, str]:
    """Return `settings` with version 0.2.0's 32-digit fingerprint of `model` brought up to date."""
    fingerprint = settings.get("model", "")
    if len(fingerprint) == 32 and fingerprint == compute_legacy_fingerprint(model):
        return settings | {"model": compute_model_fingerprint(model)}
    return settings


@dataclass(frozen=True)
class Checkpoint:
    """The progress.safetensors file of one training run."""

    output: OutputDirectory
    settings: dict[str, str]
    """Everything that determines the run. `model` is the model's fingerprint."""

    def _read_file(self) -> tuple[dict[str, str], OptimizerState]:
        """Return the stored settings and state. Raise UnmanagedFileError if it is unreadable."""
        try:
            with safe_open(self.output.path / CHECKPOINT_FILE, "pt") as file:
                names = file.keys()
                state = OptimizerState(**{name: file.get_tensor(name).clone() for name in names})
                return file.metadata() or {}, state
        except (SafetensorError, TypeError, OSError):
            raise UnmanagedFileError.from_path(self.output.path / CHECKPOINT_FILE) from None

    def _list_changed_settings(self, stored: dict[str, str]) -> list[str]:
        """Return the names of the settings whose `stored` value differs from this run's."""
        if is_same_model(stored.get("model", ""), self.settings["model"]):
            stored = stored | {"model": self.settings["model"]}
        return [name for name, value in self.settings.items() if stored.get(name) != value]

    def read_state(self, model: Model, overwrite: bool) -> OptimizerState | None:
        """Return the state to resume from, or None to start from the beginning.

        `overwrite` discards a finished run or one with other settings, and never an unfinished
        one with the same. Without it, other settings raise InputError.
        """
        if not (self.output.path / CHECKPOINT_FILE).exists():
            return None
        settings, state = self._read_file()
        changed_names = self._list_changed_settings(migrate_settings(settings, model))
        if overwrite and (changed_names or state.step >= int(settings["iterations"])):
            return None
        if changed_names:
            raise InputError(
                f"{format_value(str(self.output.path))} holds a run that differs in "
                f"{', '.join(changed_names)}; {OVERWRITE_HINT}."
            )
        return state

    def write_state(self, state: OptimizerState) -> None:
        tensors = {name: value.clone().contiguous() for name, value in vars(state).items()}
        self.output.write(CHECKPOINT_FILE, save(tensors, self.settings))
