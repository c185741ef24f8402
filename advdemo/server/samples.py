"""Uploads, and the samples (images with their clean predictions) that are made from them."""

import contextlib
import hashlib
import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from advdemo.core.sample import PreprocessedImage, Sample
from advdemo.core.tensors import to_levels
from advdemo.errors import InputError, format_value
from advdemo.imaging.io import (
    FORMATS,
    MAX_FILE_MEGABYTES,
    MAX_MEGAPIXELS,
    MAX_RESULT_MEGABYTES,
    MAX_SIDE_PIXELS,
    Pixels,
)
from advdemo.models.acceleration.engine import estimate_model_bytes, warm_up_engine
from advdemo.models.model import Model
from advdemo.runner.config import AttackConfig
from advdemo.runner.preprocessing import predict_sample, preprocess_image
from advdemo.server.disk_cache import ClientQuota, EntryWriter
from advdemo.server.errors import ResourceNotFoundError
from advdemo.server.executors import decoding_executor, model_executor
from advdemo.server.limits import Limits
from advdemo.server.memory_limiter import MB, MemoryLimiter, estimate_forward_bytes
from advdemo.server.object_cache import ObjectCache
from advdemo.server.time_estimation import DurationEstimator

ZIP_SIGNATURE = b"PK"
# At the peak of decoding, rotation and colour conversion.
BYTES_PER_JPEG_PIXEL, BYTES_PER_OTHER_PIXEL = 9, 16
DECODER_OVERHEAD_BYTES = 70 * MB


@dataclass
class UploadStream:
    """Writes an upload to the cache chunk by chunk, and rejects it as soon as it is too large."""

    writer: EntryWriter
    digest: Any = field(default_factory=hashlib.sha256)
    signature: bytes = b""

    def write(self, chunk: bytes) -> None:
        self.signature += chunk[: len(ZIP_SIGNATURE) - len(self.signature)]
        limit = MAX_RESULT_MEGABYTES if self.signature == ZIP_SIGNATURE else MAX_FILE_MEGABYTES
        if self.writer.size + len(chunk) > limit * 2**20:
            raise InputError(f"The file is larger than {limit} MB; save a smaller copy.")
        self.digest.update(chunk)
        self.writer.write(chunk)

    @property
    def id(self) -> str:
        return str(self.digest.hexdigest())


@contextlib.contextmanager
def rename_files_in_errors(paths_by_title: Mapping[str, Path]) -> Iterator[None]:
    """Replace each cache file's random name with its title in any InputError from the block."""
    try:
        yield
    except InputError as error:
        for title, path in paths_by_title.items():
            error.args = (str(error).replace(format_value(path.name), title),)
        raise


def compute_sample_id(sample: Sample | PreprocessedImage, model: Model, size: int | None) -> str:
    """Hash the preprocessed pixels, the ground truth, the model's name and the `size` option."""
    digest = hashlib.sha256(f"{model.name} {sample.original.shape} {size}".encode())
    for pixels in (sample.original, sample.ground_truth):
        digest.update(b"" if pixels is None else pixels.tobytes())
    return digest.hexdigest()


def _get_file_version(path: Path | None) -> tuple[str, int]:
    """Return a key that changes when the file does, as a lesson's image may."""
    with contextlib.suppress(OSError):
        return str(path), path.stat().st_mtime_ns if path else 0
    return str(path), 0


def _estimate_decoding_bytes(path: Path) -> int:
    """Estimate from the image header. Return 0 for a file that the decoder rejects from it."""
    with (
        contextlib.suppress(Exception),
        warnings.catch_warnings(action="ignore"),
        Image.open(path, formats=FORMATS) as image,
    ):
        pixel_count = math.prod(image.size)
        if pixel_count <= MAX_MEGAPIXELS * 10**6 and max(image.size) <= MAX_SIDE_PIXELS:
            factor = BYTES_PER_JPEG_PIXEL if image.format == "JPEG" else BYTES_PER_OTHER_PIXEL
            return DECODER_OVERHEAD_BYTES + path.stat().st_size + factor * pixel_count
    return 0


def _get_upload_key(client: ClientQuota, upload_id: str) -> str:
    return repr(("upload", client.client_id, upload_id))


@dataclass
class SampleService:
    """Stores uploads per client, and computes each distinct sample once for all clients."""

    limits: Limits
    objects: ObjectCache
    memory: MemoryLimiter
    durations: DurationEstimator

    def get_checked_model(self, config: AttackConfig) -> Model:
        """Return the config's model, after checking its size and brush against the limits."""
        self.limits.check_options({"size": config.size, "brush": config.brush})
        return self.objects.get_model(config.model)

    @contextlib.contextmanager
    def receive_upload(self, client: ClientQuota) -> Iterator[UploadStream]:
        """Yield a stream to write an upload to. Its `id` is valid after the block."""
        with self.objects.disk.open_writer(client) as writer:
            yield (upload := UploadStream(writer))
            writer.commit(_get_upload_key(client, upload.id))

    def get_upload_path(self, client: ClientQuota, upload_id: str) -> Path:
        if path := self.objects.disk.get_path(client, _get_upload_key(client, upload_id)):
            return path
        raise ResourceNotFoundError("upload", upload_id)

    def load_sample(
        self,
        client: ClientQuota,
        image: str | Path,
        labels: str | Path | None,
        config: AttackConfig,
    ) -> tuple[Sample, AttackConfig]:
        """Return the sample, and `config` with its size lowered if the image exceeds --max-size.

        `image` and `labels` are each an upload's id (str) or a file chosen by the server (Path).
        """
        model = self.get_checked_model(config)
        uploads = {}
        if isinstance(image, str):
            image = uploads["The photo"] = self.get_upload_path(client, image)
        if isinstance(labels, str):
            labels = uploads["The label file"] = self.get_upload_path(client, labels)
        # Maps the files to their sample, so that they are decoded only once.
        versions = _get_file_version(image), _get_file_version(labels)
        file_key = repr(("files", versions, model.name, config.size))
        sample_id, image_size, size = self.objects.get(client, file_key) or (None, None, None)
        sample = self.objects.get(client, f"sample {sample_id}") if sample_id else None
        if sample is None:
            with rename_files_in_errors(uploads):
                decode = partial(self._decode_files, image, labels, model, config.size)
                preprocessed, size = decoding_executor.call(client, decode)
            sample_id = compute_sample_id(preprocessed, model, size)
            image_size = preprocessed.source_size
            sample = self.get_or_predict(client, sample_id, preprocessed, model)
            # Build the attack engine while the user is still looking at the prediction.
            model_executor.submit(
                "warm-up", partial(self._build_engine, model, preprocessed.original)
            )
            self.objects.put(client, file_key, (sample_id, image_size, size))
        return replace(sample, source_size=image_size), config.model_copy(update={"size": size})

    def get_or_predict(
        self, client: ClientQuota, sample_id: str, preprocessed: PreprocessedImage, model: Model
    ) -> Sample:
        """Return the cached sample, or compute it on the model thread and cache it."""
        key = f"sample {sample_id}"

        def predict() -> Sample:
            if not (sample := self.objects.get(client, key)):
                pixel_count = math.prod(preprocessed.original.shape[:2])
                with self.memory.reserve(estimate_forward_bytes(model, pixel_count)):
                    forward = partial(predict_sample, preprocessed, model)
                    sample = self.durations.time_forward_pass(model, forward)
                self.objects.put(client, key, sample)
            return sample

        return self.objects.get(client, key) or model_executor.call(client, predict)

    def _decode_files(
        self, image: Path, labels: Path | None, model: Model, size: int | None
    ) -> tuple[PreprocessedImage, int | None]:
        """Return the preprocessed files and the size that was used, which is at most --max-size."""
        byte_count = _estimate_decoding_bytes(image)
        if labels and byte_count:
            byte_count += _estimate_decoding_bytes(labels)
        with self.memory.reserve(byte_count):
            preprocessed = preprocess_image(image, model, labels, size)
            if model.stride and max(preprocessed.original.shape[:2]) > self.limits.max_size:
                size = self.limits.max_size
                preprocessed = preprocess_image(image, model, labels, size)
        return preprocessed, size

    def _build_engine(self, model: Model, pixels: Pixels) -> None:
        with self.memory.reserve(estimate_model_bytes(model)):
            warm_up_engine(model, to_levels(pixels))
