"""The input and output files of `/attack`: in Gradio's directory, but under the cache's limits."""

import contextlib
import secrets
from pathlib import Path

from gradio.utils import get_upload_folder
from gradio_client.utils import strip_invalid_filename_characters
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from advdemo.errors import InputError
from advdemo.server.disk_cache import ClientQuota, DiskCache, EntryWriter
from advdemo.server.samples import UploadStream

# Gradio's uploads carry no session, so they all share one quota.
UPLOAD_CLIENT_ID = "gradio"
MAX_HEADER_BYTES, MAX_PART_COUNT = 16_000, 100


def _commit_file(writer: EntryWriter, filename: str) -> str:
    """Commit to a random path in the directory that Gradio serves, and return that path."""
    filename = strip_invalid_filename_characters(filename).strip(".") or "upload"
    path = Path(get_upload_folder(), secrets.token_hex(16), filename)
    return str(writer.commit(str(path), path))


def store_output_file(cache: DiskCache, client: ClientQuota, filename: str, content: bytes) -> str:
    with cache.open_writer(client) as writer:
        writer.write(content)
        return _commit_file(writer, filename)


def get_upload_path(cache: DiskCache, client: ClientQuota, file_data: object) -> Path:
    """Return the path in Gradio's `file_data`. Raise InputError unless it is an upload."""
    if isinstance(file_data, dict) and isinstance(file_data.get("path"), str):
        path = Path(file_data["path"]).resolve()
        if path.is_relative_to(get_upload_folder()):
            if not cache.get_path(client, str(path)):
                raise InputError("The server no longer holds this photo; upload it again.")
            return path
    raise InputError("That is not an uploaded file; upload it (from a client, with handle_file).")


class _MultipartCallbacks:
    """Streams each part of a multipart form into the cache."""

    def __init__(self, cache: DiskCache, exit_stack: contextlib.ExitStack) -> None:
        self._cache, self._exit_stack = cache, exit_stack
        self.paths: list[str] = []

    def on_part_begin(self) -> None:
        if len(self.paths) >= MAX_PART_COUNT:
            raise InputError(f"The multipart form has more than {MAX_PART_COUNT} parts.")
        writer = self._cache.open_writer(self._cache.get_client(UPLOAD_CLIENT_ID))
        self._upload, self._headers = UploadStream(self._exit_stack.enter_context(writer)), b""

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._headers += data[start:end]
        if len(self._headers) > MAX_HEADER_BYTES:
            raise InputError(f"A multipart header exceeds {MAX_HEADER_BYTES} bytes.")

    def on_header_end(self) -> None:
        self._headers += b";"

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        self._upload.write(data[start:end])

    def on_part_end(self) -> None:
        filename = parse_options_header(self._headers)[1].get(b"filename", b"")
        self.paths.append(_commit_file(self._upload.writer, filename.decode(errors="replace")))
        self._exit_stack.close()


async def upload_files(request: Request) -> Response:
    """Replace Gradio's upload route, which has no total limit and keeps partly written files."""
    boundary = parse_options_header(request.headers.get("content-type"))[1].get(b"boundary")
    with contextlib.ExitStack() as exit_stack, contextlib.suppress(FormParserError):
        form = _MultipartCallbacks(request.state.service.cache, exit_stack)
        callbacks = {name: getattr(form, name) for name in dir(form) if name.startswith("on_")}
        parser = MultipartParser(boundary or b"-", callbacks)  # type: ignore[arg-type]
        async for chunk in request.stream():
            parser.write(chunk)
        if form.paths:
            return JSONResponse(form.paths)
    raise InputError("The upload is not a multipart form; send it with gradio_client.")
