"""Paths of the repository and of its sample files."""

from pathlib import Path

from advdemo.paths import ASSETS

ROOT = Path(__file__).parents[2]
SAVED = ROOT / "tests/saved"
PEDESTRIANS = ASSETS / "examples/pedestrians.png"
COFFEE = ASSETS / "examples/coffee.jpg"
CAT = ASSETS / "examples/cat.jpg"
