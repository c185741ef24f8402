"""HTTP clients of a running server: one for the page's routes, and one for /attack."""

import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import httpx
from gradio_client import Client, handle_file

Message = dict[str, Any]
POLL_SECONDS, QUEUED_POLL_SECONDS = 0.4, 1


class RequestError(Exception):
    def __init__(self, response: httpx.Response) -> None:
        is_json = "json" in response.headers.get("Content-Type", "")
        super().__init__(response.json().get("error", response.text) if is_json else response.text)


class PageClient:
    """Sends the page's requests without a browser, so that many clients fit on one machine."""

    def __init__(self, url: str, query: str = "") -> None:
        headers = {"X-Client-Id": secrets.token_hex(16)}
        self.http = httpx.Client(base_url=url, headers=headers, timeout=600)
        self.http.get("").raise_for_status()
        self.config = self.call_api("GET", "config")
        link = self.call_api("POST", "link", json={"query": query})
        # Without `query`, jobs use the default options, not those of the initial example.
        options = link["options"] if query else {"erase": link["options"]["erase"]}
        self._load_source(link["source"], options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.http.close()

    def call_api(self, method: str, path: str, **request: Any) -> Any:
        """Request an API route, and return its JSON or bytes. Raise RequestError on failure."""
        response = self.http.request(method, f"advdemo/api/{path}", **request)
        if response.is_error:
            raise RequestError(response)
        return response.json() if "json" in response.headers["Content-Type"] else response.content

    def upload_file(self, file: Path | bytes) -> str:
        content = file if isinstance(file, bytes) else file.read_bytes()
        return self.call_api("POST", "uploads", content=content)["id"]

    def _load_source(self, source: Message, options: Message) -> Message:
        response = self.call_api("POST", "samples", json={"source": source, "options": options})
        self.source, self.options, self.sample = source, options, response["sample"]
        return self.sample

    def load_sample(self, **options: Any) -> Message:
        """Reload the current image with `options`, and return its sample."""
        return self._load_source(self.source, self.options | options)

    def open_image(self, image: Path | bytes, **options: Any) -> None:
        """Upload an image, and select the server's suggested class to erase, as the page does."""
        source = {"image": self.upload_file(image)}
        sample = self._load_source(source, self.options | {"erase": None} | options)
        self.options |= {"erase": sample["recommendedOptions"]["erase"]} | options

    def submit_job(self, **options: Any) -> str:
        body = {"source": self.source, "options": self.options | options}
        return self.call_api("POST", "jobs", json=body)["id"]

    def poll_job(self, job_id: str) -> Iterator[Message]:
        """Yield each status of the job up to the final one, which has the result."""
        status: Message = {"isFinished": False, "queuePosition": None}
        while not status["isFinished"]:
            seconds = QUEUED_POLL_SECONDS if status["queuePosition"] else POLL_SECONDS
            body = {"source": self.source, "timeoutSeconds": seconds}
            status = self.call_api("POST", f"jobs/{job_id}", json=body)
            yield status

    def stop_job(self, job_id: str) -> None:
        self.call_api("POST", f"jobs/{job_id}/stop")

    def run_job(self, **options: Any) -> Message:
        """Run a job and return its result, after fetching its history and backup like the page."""
        result = list(self.poll_job(self.submit_job(**options)))[-1]["result"]
        self.call_api("GET", f"results/{result['id']}/history")
        self.call_api("GET", f"results/{result['id']}/backup")
        return result

    def import_result(self, archive: Path | bytes) -> Message:
        return self.call_api("POST", "results", json={"upload": self.upload_file(archive)})[
            "result"
        ]

    def download_file(self, result_id: str, name: str) -> bytes:
        return self.call_api("GET", f"results/{result_id}/files/{name}")


def create_api_client(url: str, **settings: Any) -> Client:
    return Client(url, verbose=False, analytics_enabled=False, **settings)


def call_attack(client: Client, image_path: Path, **options: Any) -> tuple[bytes, Message]:
    path, report = client.predict(handle_file(image_path), options, api_name="/attack")
    return Path(path).read_bytes(), report
