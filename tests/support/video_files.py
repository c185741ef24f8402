"""Video files for the tests."""

from fractions import Fraction

import av


def write_video(path, images, codec="libx264", milliseconds=None, configure=None, **options):
    """Encode RGB arrays 100 ms apart, or at the given `milliseconds`."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10, options)
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        stream.codec_context.time_base = Fraction(1, 1000)
        if configure:
            configure(stream)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts = milliseconds[index] if milliseconds else 100 * index
            frame.time_base = Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
