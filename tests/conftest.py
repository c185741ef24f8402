import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

import advdemo
from advdemo.models.loaders import hub
from advdemo.models.registry import MODELS

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def require_data_directory(variable):
    """Return the directory in the environment `variable`, or skip the test if it is unset."""
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable]).resolve()


@pytest.fixture(scope="session")
def camvid():
    return require_data_directory("ADVDEMO_CAMVID")


@pytest.fixture(scope="session")
def imagenet():
    return require_data_directory("ADVDEMO_IMAGENET")


@pytest.fixture(scope="session")
def formats():
    return require_data_directory("ADVDEMO_FORMATS")


@pytest.fixture(scope="session")
def street():
    """A small street image with two separate pedestrians, on which attacks are fast."""
    return np.array(Image.open(Path(__file__).parent / "street.png"))


@pytest.fixture(scope="session")
def street_file(street, tmp_path_factory):
    path = tmp_path_factory.mktemp("images") / "street.png"
    Image.fromarray(street).save(path)
    return path


@pytest.fixture(scope="session")
def erased(street):
    """The Result of erasing the pedestrians from `street`."""
    return advdemo.attack(street, erase="Pedestrian", loss="cross-entropy", epsilon=8, iterations=6)


@pytest.fixture(autouse=True)
def downloads_only_if_slow(request, monkeypatch):
    """Fail a test that downloads a registered model but is not marked slow."""
    fetch_file = hub.fetch_file

    def fetch_unless_registered(name, repository, file):
        assert name not in MODELS, f"This test downloads {name}; mark it as slow."
        return fetch_file(name, repository, file)

    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(hub, "fetch_file", fetch_unless_registered)
