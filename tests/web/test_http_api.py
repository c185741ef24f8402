"""The HTTP API and `/attack` of a real server process."""

import io
import json
import shutil
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx
import numpy as np
import pytest
import segmentation_models_pytorch as smp
from gradio_client import handle_file
from gradio_client.exceptions import AppError
from PIL import Image

import advdemo
from advdemo.models.registry import find_transfer_models
from advdemo.server.model_allowlist import ModelAllowlist
from benchmarks.load.monitoring import track_peak_memory
from tests.support.http_client import PageClient, RequestError, call_attack, create_api_client
from tests.support.server_process import APP_PATH, run_server
from tests.support.service import wait_until

pytestmark = pytest.mark.slow
SHORT_JOB = {"model": "camvid-mobile", "erase": "Pedestrian", "iterations": 4}
LONG_JOB = {"method": "rispp", "tries": 20_000, "stop_when_fooled": False}


@pytest.fixture(scope="module")
def custom_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("private") / "my-net"
    smp.Unet("mobilenet_v2", encoder_weights=None, classes=2).save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def server(custom_model):
    with run_server(
        "--model", str(custom_model), "--max-iterations", "20", ADVDEMO_MAX_SIZE="500"
    ) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with closing(create_api_client(server.url)) as client:
        yield client


@pytest.fixture
def page_client(server, street_file):
    with PageClient(server.url) as page_client:
        page_client.open_image(street_file, model="camvid-mobile")
        yield page_client


def decode_png(png):
    return np.array(Image.open(io.BytesIO(png)))


def get_error(request, *arguments, **options):
    with pytest.raises(RequestError) as error:
        request(*arguments, **options)
    return str(error.value)


def wait_until_idle(server):
    wait_until(lambda: server.process.cpu_percent(interval=0.5) < 10)


def test_server_listens_on_loopback_without_analytics(server):
    listening = [item for item in server.process.net_connections() if item.status == "LISTEN"]
    assert {item.laddr.ip for item in listening} == {"127.0.0.1"}
    assert httpx.get(f"{server.url}/config").json()["analytics_enabled"] is False


def test_concurrent_calls_match_solo_results(client, street, tmp_path):
    images = [tmp_path / f"{index}.png" for index in range(7)]
    for index, image in enumerate(images):
        Image.fromarray(np.roll(street, index + 1, axis=1)).save(image)
    with ThreadPoolExecutor(14) as pool:
        responses = list(
            pool.map(lambda image: call_attack(client, image, **SHORT_JOB), images * 2)
        )
    for image, first, second in zip(images, responses, responses[7:], strict=False):
        expected = advdemo.attack(image, **SHORT_JOB).adversarial
        assert np.array_equal(decode_png(first[0]), expected)
        assert np.array_equal(decode_png(second[0]), expected)
        assert sorted("Reused" in item[1]["remarks"] for item in (first, second)) == [False, True]


def test_each_response_has_its_own_output_file(server, street_file):
    with closing(create_api_client(server.url, download_files=False)) as client:
        image = handle_file(street_file)
        first, second = (client.predict(image, SHORT_JOB, api_name="/attack")[0] for _ in range(2))
    assert first != second


def test_limits_apply_to_page_and_attack_endpoint(
    client, page_client, street, street_file, tmp_path
):
    for name, value, limit in (
        ("iterations", 21, "20"),
        ("tries", 20_001, "20,000"),
        ("size", 501, "500"),
    ):
        options = {name: value, "method": "rispp" if name == "tries" else "bim"}
        with pytest.raises(AppError, match=f"allows {name} up to {limit}"):
            call_attack(client, street_file, **options)
    assert "up to 20" in get_error(page_client.submit_job, iterations=5000)
    assert "up to 500" in get_error(page_client.load_sample, size=1536)
    assert "too large" in get_error(page_client.submit_job, brush=[[1] * 2001] * 100)
    with pytest.raises(AppError, match="allows a brush up to"):
        call_attack(client, street_file, brush=[[10_000, 5, 5]])
    large = advdemo.attack(street, "camvid-mobile", size=900, iterations=1).save(tmp_path / "a.zip")
    assert "up to 500" in get_error(page_client.import_result, large)


def test_clients_can_request_only_allowlisted_models(
    server, client, page_client, custom_model, street_file, tmp_path
):
    _, report = call_attack(client, street_file, model="my-net", iterations=1)
    assert report["recipe"]["model"] == "my-net"
    assert (
        custom_model.parent.name
        not in json.dumps([report, page_client.config]) + httpx.get(server.url).text
    )
    saved = advdemo.attack(street_file, custom_model, iterations=1).save(tmp_path / "own.zip")
    assert "There is no model" in get_error(page_client.import_result, saved)
    for name in (str(custom_model), "microsoft/resnet-50", "."):
        with pytest.raises(AppError, match="There is no model"):
            call_attack(client, street_file, model=name)
        assert "There is no model" in get_error(page_client.load_sample, model=name)
    path = f"results/{page_client.run_job(**SHORT_JOB)['id']}/defence"
    assert "no model" in get_error(
        page_client.call_api, "GET", path, params={"spec": f"model:{custom_model}"}
    )


def test_custom_models_are_transfer_targets_by_label_space(custom_model, tmp_path):
    twin = shutil.copytree(custom_model, tmp_path / "twin")
    allowlist = ModelAllowlist([str(custom_model), str(twin), "microsoft/resnet-50"])
    assert find_transfer_models("my-net", allowlist.label_spaces) == ["twin"]
    assert "microsoft/resnet-50" in find_transfer_models("mobilenetv3", allowlist.label_spaces)
    assert find_transfer_models("microsoft/resnet-50", allowlist.label_spaces)[0] == "mobilenetv3"


def test_server_files_and_other_clients_results_are_inaccessible(
    server, client, page_client, street_file
):
    result = page_client.run_job(**SHORT_JOB)
    assert decode_png(page_client.download_file(result["id"], "adversarial.png")).shape == (
        160,
        140,
        3,
    )
    cached = next(server.temp_directory.glob("*/cache/*"))
    with PageClient(server.url) as other:
        for guess in (result["id"], page_client.sample["id"], cached.name):
            assert "no longer holds" in get_error(other.download_file, guess, "original.png")
        for guess in (page_client.source["image"], cached.name, str(cached), str(street_file)):
            body = {"source": {"image": guess}}
            assert "no longer holds" in get_error(other.call_api, "POST", "samples", json=body)
    for path in (street_file, cached):
        assert httpx.get(f"{server.url}/gradio_api/file={path}").status_code == 403
        with pytest.raises(AppError, match="not an uploaded file"):
            call_attack(client, street_file, labels={"path": str(path)})
    with pytest.raises(AppError, match="not an uploaded file"):
        client.predict(handle_file(f"{server.url}/advdemo/app.js"), {}, api_name="/attack")
    assert httpx.get(f"{server.url}/advdemo/%2e%2e/launch.py").status_code == 404


def test_reused_result_matches_streamed_result(server):
    link, options = "?example=coffee", {"tries": 300, "stop_when_fooled": False}
    with PageClient(server.url, link) as first, PageClient(server.url, link) as second:
        streamed, reused = (item.run_job(**options) for item in (first, second))
    assert "Reused" in reused["remarks"]
    assert streamed["chart"] == reused["chart"]


def test_unread_calls_block_no_one_and_are_cancelled(server, client, street_file):
    with street_file.open("rb") as file, httpx.Client(base_url=f"{server.url}/gradio_api") as http:
        (path,) = http.post("upload", files={"files": file}).json()
        image = {"path": path, "meta": {"_type": "gradio.FileData"}}
        for seed in range(60):
            options = {**LONG_JOB, "model": "camvid-mobile", "seed": seed}
            body = {"data": [image, options], "fn_index": 0, "session_hash": f"left {seed % 30}"}
            http.post("queue/join", json=body).raise_for_status()
    wait_until(lambda: server.process.cpu_percent(interval=0.5) > 20)
    time.sleep(3)
    assert call_attack(client, street_file, seed=77, **SHORT_JOB)[1]["ending"] == "finished"
    wait_until_idle(server)


def test_zip_bomb_is_rejected_from_its_header(server, page_client, street, tmp_path):
    directory = advdemo.attack(street, **SHORT_JOB).save(tmp_path / "result")
    Image.new("1", (11_300, 11_300)).save(directory / "original.png")
    bomb = Path(shutil.make_archive(tmp_path / "bomb", "zip", directory))
    with ThreadPoolExecutor(3) as pool, track_peak_memory(server) as peak:
        before = server.process.memory_info().rss / 1e6
        errors = list(pool.map(lambda _: get_error(page_client.import_result, bomb), range(3)))
    assert all("original.png" in item for item in errors)
    assert peak() - before < 100


def test_result_archive_may_exceed_image_size_limit(page_client, street, tmp_path):
    saved = advdemo.attack(street, **SHORT_JOB).save(tmp_path / "result.zip")
    with zipfile.ZipFile(saved, "a") as archive:
        archive.writestr("notes.bin", bytes(70 * 2**20))
    assert "Pedestrian" in page_client.import_result(saved)["verdict"]
    assert "larger than 64 MB" in get_error(page_client.upload_file, bytes(70 * 2**20))
    page_client.call_api("DELETE", "client")


def test_upload_flood_evicts_only_its_own_files(street_file):
    def post(name, content):
        return httpx.post(f"{server.url}/gradio_api/upload", files={"files": (name, content)})

    with run_server("--max-disk", "200") as server, PageClient(server.url) as student:
        student.open_image(street_file, model="camvid-mobile")
        result = student.run_job(**SHORT_JOB)
        (uploaded_path,) = post("../../a photo.png", street_file.read_bytes()).json()
        with PageClient(server.url) as flooder:
            for index in range(32):
                flooder.upload_file(bytes([index]) * 6_300_000)
                post("junk", bytes([index]) * 6_300_000).raise_for_status()
        files = [item for item in server.temp_directory.rglob("*") if item.is_file()]
        assert sum(item.stat().st_size for item in files) < 200 * 10**6
        assert Path(uploaded_path) in files
        assert Path(uploaded_path).read_bytes() == street_file.read_bytes()
        assert student.load_sample(size=100)
        assert student.download_file(result["id"], "result.zip")
        assert httpx.post(f"{server.url}/gradio_api/upload", content=b"words").status_code == 400


def test_server_recovers_from_full_disk(street_file, tmp_path):
    """On a real file system of 60 MB, which only the server sees."""
    mount = f'mount -t tmpfs -o size=60m none {tmp_path} && exec "$@"'
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("This system gives a process no mounts of its own")
    command = [*private, sys.executable, APP_PATH]
    with run_server(command=command, GRADIO_TEMP_DIR=str(tmp_path)) as server:
        with PageClient(server.url) as flooder:
            for index in range(6):
                flooder.upload_file(bytes([index]) * 20_000_000)
            assert "no room on its disk" in get_error(flooder.upload_file, bytes(63_000_000))
        with PageClient(server.url) as later, closing(create_api_client(server.url)) as client:
            later.open_image(street_file, model="camvid-mobile")
            assert later.run_job(**SHORT_JOB)
            assert call_attack(client, street_file, **SHORT_JOB)


def test_cancelled_call_stops_its_job(server, client, street_file):
    job = client.submit(handle_file(street_file), LONG_JOB, api_name="/attack")
    wait_until(job.outputs)
    job.cancel()
    wait_until_idle(server)


def test_password_guards_all_routes_and_uploads_expire(street_file):
    with run_server(
        "--keep-hours", "0.005", "--max-size", "80", ADVDEMO_PASSWORD="sésame"
    ) as server:
        for path in ("config", "gradio_api/info"):
            assert httpx.get(f"{server.url}/{path}").status_code == 401
        for path in ("upload", "queue/join", "component_server"):
            assert (
                httpx.post(f"{server.url}/gradio_api/{path}", json={"data": []}).status_code == 401
            )
        for method, path in (("GET", "config"), ("POST", "uploads"), ("DELETE", "client")):
            assert httpx.request(method, f"{server.url}/advdemo/api/{path}").status_code == 401
        with pytest.raises(ValueError, match="Could not login"):
            create_api_client(server.url, auth=("ada", "wrong"))
        with closing(create_api_client(server.url, auth=("ada", "sésame"))) as client:
            png, report = call_attack(client, street_file, model="camvid-mobile")
        assert (decode_png(png).shape, report["recipe"]["size"]) == ((80, 70, 3), 80)
        assert list(server.temp_directory.rglob("*.png"))
        wait_until(lambda: not any(map(Path.is_file, server.temp_directory.glob("*/**/*"))))
        server.process.terminate()
        wait_until(lambda: not list(server.temp_directory.glob("advdemo-*")))


def test_sigterm_aborts_running_jobs(street_file):
    with run_server("--max-seconds", "600") as server, PageClient(server.url) as page_client:
        page_client.open_image(street_file)
        job_id = page_client.submit_job(method="rispp", tries=20_000, stop_when_fooled=False)
        assert next(item for item in page_client.poll_job(job_id) if item["preview"])
        server.process.terminate()
        wait_until(lambda: server.process.status() == "zombie")
