import pytest
from playwright.sync_api import expect

from tests.browser.page_object import AppPage
from tests.support.server_process import open_chromium, run_server

expect.set_options(timeout=60_000)


@pytest.fixture(scope="session")
def server_url():
    with run_server() as server:
        yield server.url


@pytest.fixture(scope="session")
def browser():
    with open_chromium() as browser:
        yield browser


@pytest.fixture
def open_app(browser, server_url):
    """Yield a page-opening function. A console error or an external request fails the test."""
    contexts, errors = [], []

    def check_request(request):
        if not request.url.startswith((server_url, "data:", "blob:")):
            errors.append(request.url)

    def check_console_message(message):
        # The browser logs every status 400, which the page handles.
        if message.type == "error" and "status of 400" not in message.text:
            errors.append(message.text)

    def open_page(query="", size=(1366, 768), **context_options):
        viewport = {"width": size[0], "height": size[1]}
        contexts.append(browser.new_context(viewport=viewport, **context_options))
        page = contexts[-1].new_page()
        page.on("console", check_console_message)
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("request", check_request)
        page.goto(f"{server_url}/{query}")
        app = AppPage(page)
        app.wait_for_state("ready", "error")
        return app

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []


@pytest.fixture
def app(open_app, street_file):
    """Return the page with the small street image uploaded."""
    app = open_app("?example=cyclist&model=camvid-deeplab&erase=Bicyclist")
    app.upload_file(street_file)
    return app
