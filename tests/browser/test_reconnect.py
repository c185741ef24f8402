"""A session survives a disconnect, a reload and a server restart, over plain HTTP."""

from contextlib import ExitStack

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import advdemo
from tests.browser.page_object import AppPage
from tests.support.predictions import predict_labels
from tests.support.server_process import INSECURE_HOST, find_free_port, run_server

pytestmark = pytest.mark.slow


class RestartableServer(ExitStack):
    def __init__(self, password):
        super().__init__()
        self.password, self.port = password, find_free_port()
        self.url = f"http://{INSECURE_HOST}:{self.port}"

    def restart(self):
        self.close()
        options = ["--password", self.password] if self.password else []
        self.enter_context(run_server(*options, port=self.port))


@pytest.fixture(scope="module", params=[None, "sésame"], ids=["open", "password"])
def server(request):
    with RestartableServer(request.param) as server:
        server.restart()
        yield server


@pytest.fixture
def app(browser, server, street_file):
    errors = []
    with browser.new_context(viewport={"width": 1280, "height": 720}) as context:
        app = AppPage(context.new_page())
        app.page.on("pageerror", lambda error: errors.append(error.stack))
        app.page.goto(f"{server.url}/?model=camvid-mobile")
        if server.password:
            app.log_in(server.password)
        app.wait_for_state("ready")
        assert not app.page.evaluate("isSecureContext")
        app.upload_file(street_file)
        yield app
    assert errors == []


def drop_connection(app, _):
    app.page.context.set_offline(True)
    app.page.wait_for_timeout(1500)
    app.page.context.set_offline(False)


def reload_page(app, _):
    app.page.reload()


def restart_server(app, server):
    server.restart()
    if server.password:
        # An idle page needs a request to the server before it sees status 401.
        if is_idle := app.get_button("Stop").is_hidden():
            app.get_button("Defences").click()
        app.page.get_by_label("Password").fill("wrong")
        app.get_button("Log in").click()
        expect(app.page.locator("#login")).to_contain_text("not the password")
        app.page.get_by_label("Password").fill(server.password)
        app.get_button("Log in").click()
        if is_idle:
            app.get_button("Attack").click()


@pytest.mark.parametrize("is_running", [False, True], ids=["idle", "mid-run"])
@pytest.mark.parametrize("interrupt", [drop_connection, reload_page, restart_server])
def test_session_survives_interruption(app, server, interrupt, is_running, street, tmp_path):
    page, labels_path = app.page, tmp_path / "labels.png"
    Image.fromarray(predict_labels(street).astype(np.uint8)).save(labels_path)
    app.fill_numbers(iterations=2)
    app.run_attack()
    first_image, first_verdict = app.download_adversarial(), app.verdict.inner_text()
    app.paint_stroke((50, 40), (50, 110))
    app.upload_file(labels_path, selector="#labels-file")
    app.fill_numbers(epsilon=9, iterations=3)
    app.run_attack()
    second_image = app.download_adversarial()
    if is_running:
        app.start_long_run()
    app.get_button("Lessons").click()
    page.get_by_label("Lesson", exact=True).select_option(index=2)

    interrupt(app, server)

    expect(page.get_by_label("Lesson", exact=True)).to_have_value("2")
    app.get_button("Close").click()
    if is_running:
        app.wait_for_progress()
        app.stop_run()
        assert app.download_adversarial().shape == street.shape
        app.select_method("BIM")
    else:
        assert np.array_equal(app.download_adversarial(), second_image)
    expect(app.result_cards).to_have_count(2 + is_running)
    # The result depends on the image, its labels, the brush stroke and the settings.
    app.run_attack()
    assert np.array_equal(app.download_adversarial(), second_image)
    app.result_cards.last.get_by_role("button").click()
    expect(app.verdict).to_have_text(first_verdict)
    expect(app.get_button("Play")).to_be_enabled()
    assert np.array_equal(app.download_adversarial(), first_image)
    app.get_button("Defences").click()
    expect(app.get_defence_row("jpeg")).to_contain_text("hidden")
    app.select_option("model", "Street scenes (robust)")
    app.wait_for_state("ready")
    expect(page.locator(".toast-body, #offline:visible")).to_have_count(0)


def test_run_started_offline_shows_banner_and_completes(app):
    app.page.context.set_offline(True)
    app.get_button("Run").click()
    expect(app.page.locator("#offline")).to_be_visible()
    app.page.context.set_offline(False)
    app.wait_for_state("fooled", "done")
    expect(app.page.locator("#offline")).to_be_hidden()


def test_result_without_backup_is_recreated_after_server_restart(app, server, street):
    app.page.route("**/backup", lambda route: route.abort())
    app.fill_numbers(iterations=3)
    app.run_attack()
    app.page.unroute("**/backup")
    app.page.context.set_offline(True)
    server.restart()
    app.page.goto("about:blank")
    app.page.context.set_offline(False)
    app.page.go_back()
    app.page.reload()
    if server.password:
        app.log_in(server.password)
    expected_result = advdemo.attack(street, "camvid-mobile", erase="Pedestrian", iterations=3)
    expect(app.verdict).to_have_text(expected_result.verdict)
    assert np.array_equal(app.download_adversarial(), expected_result.adversarial)


def test_failed_history_and_defence_requests_are_retried(app):
    app.page.route("**/history", lambda route: route.abort(), times=2)
    app.page.route("**/defence?*", lambda route: route.fulfill(status=500), times=4)
    app.run_attack()
    app.get_button("Defences").click()
    expect(app.get_defence_row("resize")).to_contain_text("hidden")
    app.get_button("Try again").click()
    expect(app.get_defence_row("jpeg")).to_contain_text("hidden")
