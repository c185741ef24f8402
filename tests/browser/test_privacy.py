"""Storage, navigation and "Delete my photos", over plain HTTP as in a classroom."""

import time

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.browser.page_object import AppPage
from tests.support.server_process import INSECURE_HOST, run_server
from tests.support.service import wait_until

pytestmark = pytest.mark.slow
QUERY = "?example=cyclist&model=camvid-mobile&iterations=1"
DELETED = "Your photos and results are deleted, here and on the server."
# Maps each IndexedDB record's name to the byte values of its binary fields.
READ_DATABASE = """() => new Promise((resolve) => {
    const readBytes = (record) => Object.values(record)
        .filter((value) => value?.byteLength)
        .flatMap((value) => [...new Uint8Array(value.buffer ?? value)]);
    indexedDB.open("advdemo").onsuccess = ({ target }) => {
        const store = target.result.transaction("parts").objectStore("parts");
        store.getAll().onsuccess = ({ target }) =>
            resolve(Object.fromEntries(target.result.map((row) => [row.name, readBytes(row)])));
    };
})"""
COUNT_HIDDEN_DRAWN_CANVASES = """() => [...document.querySelectorAll("#app canvas")]
    .filter((canvas) => canvas.width && !canvas.checkVisibility())
    .filter((canvas) => {
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return data.some(Boolean);
    }).length"""


@pytest.fixture(scope="module")
def server():
    with run_server() as server:
        yield server


@pytest.fixture
def context(browser):
    errors = []
    with browser.new_context(viewport={"width": 1280, "height": 720}) as context:
        context.on("weberror", lambda event: errors.append(event.error.stack))
        yield context
    assert errors == []


@pytest.fixture
def open_tab(context, server):
    def open_tab(image_path=None):
        app = AppPage(context.new_page())
        app.page.goto(f"{server.url.replace('127.0.0.1', INSECURE_HOST)}/{QUERY}")
        app.wait_for_state("ready")
        assert not app.page.evaluate("isSecureContext")
        if image_path:
            app.upload_file(image_path)
        return app

    return open_tab


@pytest.fixture
def image_paths(tmp_path):
    paths = [tmp_path / f"private-{index}.png" for index in range(3)]
    for path in paths:
        Image.fromarray(np.random.default_rng().integers(0, 255, (64, 64, 3), np.uint8)).save(path)
    return paths


def is_on_server(server, image_path):
    files = [path for path in server.temp_directory.rglob("*") if path.is_file()]
    return any(image_path.read_bytes() in path.read_bytes() for path in files)


def read_private_entries(app):
    entries = app.page.evaluate(READ_DATABASE)
    return {
        name: bytes(values) for name, values in entries.items() if not name.startswith("sample")
    }


def test_delete_removes_photos_of_open_closed_and_navigated_tabs(open_tab, server, image_paths):
    closed_tab = open_tab(image_paths[0])
    closed_tab.page.close()
    navigated_tab = open_tab(image_paths[1])
    navigated_tab.page.goto("about:blank")
    other_tab = open_tab(image_paths[2])
    other_tab.run_attack()
    app = open_tab()
    assert all(is_on_server(server, path) for path in image_paths)

    app.get_button("Delete my photos").click()

    expect(app.page.locator("#notice")).to_contain_text(DELETED)
    assert not any(is_on_server(server, path) for path in image_paths)
    assert read_private_entries(app) == {}
    navigated_tab.page.go_back()
    for tab in (other_tab, navigated_tab):
        tab.wait_for_state("ready")
        expect(tab.page.locator("#example")).not_to_have_value("")
        expect(tab.result_cards).to_have_count(0)
        assert "private-" not in tab.page.evaluate("JSON.stringify(sessionStorage)")


def test_delete_clears_hidden_canvases_images_and_object_urls(open_tab, image_paths):
    app = open_tab(image_paths[0])
    app.run_attack()
    with app.page.expect_download() as download:
        app.get_button("Download PNG").click()
    app.get_button("Map").click()
    expect(app.page.locator("#map-image canvas")).to_be_visible()
    app.get_button("Defences").click()
    app.get_defence_row("jpeg").get_by_title("Enlarge").first.click()
    app.page.keyboard.press("Escape")
    app.get_button("Stickers").click()
    expect(app.page.locator("#sticker-after canvas")).to_be_visible()
    assert app.page.evaluate(COUNT_HIDDEN_DRAWN_CANVASES) > 3

    app.page.locator("#sticker-delete").click()

    expect(app.page.locator("#notice")).to_contain_text(DELETED)
    assert app.page.evaluate(COUNT_HIDDEN_DRAWN_CANVASES) == 0
    expect(app.page.locator("#survival img")).to_have_count(0)
    assert not app.page.evaluate(
        "(url) => fetch(url).then(() => true, () => false)", download.value.url
    )
    app.upload_file(image_paths[1])
    expect(app.page.locator("#epsilon")).to_have_count(1)
    assert app.read_canvas_pixels("original").any()


@pytest.mark.parametrize("is_tab_closed", [False, True], ids=["same-tab", "next-tab"])
def test_offline_delete_reports_server_copy_and_retries(
    open_tab, context, server, image_paths, is_tab_closed
):
    app = open_tab(image_paths[0])
    context.set_offline(True)
    app.get_button("Delete my photos").click()
    expect(app.page.locator("#notice")).to_contain_text("still on the server")
    assert is_on_server(server, image_paths[0])
    assert read_private_entries(app) == {}
    if is_tab_closed:
        app.page.close()
    context.set_offline(False)
    if is_tab_closed:
        expect(open_tab().page.locator("#notice")).to_be_hidden()
    else:
        expect(app.page.locator("#notice")).to_contain_text(DELETED)
    assert not is_on_server(server, image_paths[0])


def test_other_tab_cannot_read_upload_and_closed_tab_is_deleted(open_tab, image_paths):
    app = open_tab(image_paths[0])
    other_tab = open_tab()
    expect(other_tab.page.locator("#example")).not_to_have_value("")
    (stored_bytes,) = read_private_entries(other_tab).values()
    assert len(stored_bytes) >= image_paths[0].stat().st_size
    assert b"PNG\r\n" not in stored_bytes
    app.page.close(run_before_unload=True)
    next_tab = open_tab()
    wait_until(lambda: not read_private_entries(next_tab))


def test_duplicated_tab_has_its_own_session(open_tab, context, image_paths):
    app = open_tab(image_paths[0])
    app.run_attack()
    with context.expect_page() as opened:
        app.page.evaluate("void window.open(location.href)")
    duplicate = AppPage(opened.value)
    expect(duplicate.result_cards).to_have_count(1)
    for tab, iterations in ((app, 2), (duplicate, 3)):
        tab.fill_numbers(iterations=iterations)
        tab.run_attack()
        expect(tab.result_cards).to_have_count(2)
    expected_pixels = app.read_canvas_pixels("adversarial")
    assert not np.array_equal(duplicate.read_canvas_pixels("adversarial"), expected_pixels)

    app.page.reload()

    expect(app.result_cards).to_have_count(2)
    wait_until(lambda: np.array_equal(app.read_canvas_pixels("adversarial"), expected_pixels))


def test_back_restores_session_long_after_navigation(open_tab, context, server, image_paths):
    app = open_tab(image_paths[0])
    app.run_attack()
    expected_verdict = app.verdict.inner_text()
    follow_link = "(href) => Object.assign(document.createElement('a'), { href }).click()"
    destination = f"{server.url}/advdemo/app.js"
    for step, navigate in enumerate(
        [app.page.goto, lambda url: app.page.evaluate(follow_link, url)]
    ):
        navigate(destination)
        app.page.wait_for_url(destination)
        context.clock.set_system_time(time.time() + 3600 * (step + 1))
        open_tab().page.close()
        app.page.go_back()
        expect(app.verdict).to_have_text(expected_verdict)
        assert any(name.startswith("upload") for name in read_private_entries(app))


def test_reload_restores_session_when_page_loads_minutes_later(open_tab, image_paths):
    app = open_tab(image_paths[0])
    app.run_attack()
    app.page.add_init_script("const now = Date.now; Date.now = () => now() + 600_000")
    app.page.reload()
    expect(app.result_cards).to_have_count(1)


def test_privacy_notice_does_not_claim_that_loopback_is_local(context, server):
    page = context.new_page()
    page.goto(f"{server.url}/{QUERY}")
    expected = "Your photo goes to the server at 127.0.0.1, until 4 hours after its last use."
    expect(page.locator("#privacy-text")).to_have_text(expected)
