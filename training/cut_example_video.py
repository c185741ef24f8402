"""Cut the bundled example video from OpenCV's sample video.

python -m training.cut_example_video vtest.avi
"""

import sys
from itertools import islice
from pathlib import Path

from advdemo.datasets.video import Video, open_video_writer
from advdemo.paths import BUNDLED_CLIP

CROP_BOX = (288, 100, 768, 460)
FRAME_COUNT = 200
CONSTANT_RATE_FACTOR = 27

if __name__ == "__main__":
    video = Video.open(Path(sys.argv[1]))
    with (
        BUNDLED_CLIP.open("wb") as file,
        open_video_writer(file, video.frame_rate, CONSTANT_RATE_FACTOR) as write_frame,
    ):
        for frame in islice(video.iterate_frames(), FRAME_COUNT):
            write_frame(frame.crop(CROP_BOX))
