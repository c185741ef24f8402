"""The bundled video. It is unlike CamVid, so a separate noise was trained on its first frames."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from advdemo.datasets.video import Video
from advdemo.imaging.io import Pixels
from advdemo.paths import BUNDLED_CLIP
from advdemo.universal.artifact import LearnedPerturbation

VIDEO_NOISE_NAME = "empty-square"


def iterate_validation_frames() -> Iterator[Pixels]:
    """Iterate over the bundled video's frames that were not used to train its noise."""
    first_index = int(LearnedPerturbation.load(VIDEO_NOISE_NAME).report.held_back[0])
    return map(np.array, islice(Video.open(BUNDLED_CLIP).iterate_frames(), first_index, None))
