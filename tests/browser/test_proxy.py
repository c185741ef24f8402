"""Two replicas behind nginx, which strips a path prefix and moves a client between them."""

import shutil
import subprocess
from contextlib import ExitStack, closing

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser.page_object import AppPage
from tests.support.http_client import call_attack, create_api_client
from tests.support.server_process import find_free_port, run_server
from tests.support.service import wait_until

NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not NGINX, reason="nginx is not installed")]
# The location block of docs/hosting.md, plus a cookie that selects the replica.
NGINX_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path other; uwsgi_temp_path other; scgi_temp_path other;
    map $cookie_replica $replica {{ default {0}; second {1}; }}
    server {{
        listen 127.0.0.1:{port};
        location /lab/ {{
            rewrite ^/lab(/.*) $1 break;
            proxy_pass $replica;
            proxy_http_version 1.1;
            proxy_buffering off;
            client_max_body_size 300m;
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-Host $http_host;
            proxy_set_header X-Forwarded-Proto $scheme;
        }}
    }}
}}
"""


def is_reachable(url):
    try:
        return httpx.get(url).is_success
    except httpx.ConnectError:
        return False


@pytest.fixture(scope="module", params=["", "sesame"], ids=["open", "password"])
def password(request):
    return request.param


@pytest.fixture(scope="module")
def proxy_url(password, tmp_path_factory):
    directory, port = tmp_path_factory.mktemp("nginx"), find_free_port()
    with ExitStack() as stack:
        environment = {"GRADIO_ROOT_PATH": "/lab", "ADVDEMO_PASSWORD": password}
        replicas = [stack.enter_context(run_server(**environment)).url for _ in range(2)]
        (directory / "nginx.conf").write_text(NGINX_CONFIG.format(*replicas, port=port))
        command = [NGINX, "-p", directory, "-c", "nginx.conf", "-e", "stderr"]
        stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
        wait_until(lambda: is_reachable(f"http://127.0.0.1:{port}/lab/"))
        yield f"http://127.0.0.1:{port}/lab/"


def test_attack_endpoint_works_behind_proxy(proxy_url, password, street_file):
    with closing(
        create_api_client(proxy_url, auth=("ada", password) if password else None)
    ) as client:
        png, report = call_attack(client, street_file, model="camvid-mobile", iterations=2)
    assert (png[1:4], report["metrics"]["linf"]) == (b"PNG", 2)


def test_session_continues_on_another_replica(browser, proxy_url, password, street_file):
    def switch_replica(replica):
        context.add_cookies([{"name": "replica", "value": replica, "url": proxy_url}])

    with browser.new_context(viewport={"width": 1280, "height": 720}) as context:
        app, statuses, errors = AppPage(context.new_page()), [], []
        page = app.page
        page.on("response", lambda response: statuses.append((response.status, response.url)))
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.goto(f"{proxy_url}?model=camvid-mobile")
        if password:
            app.log_in(password)
        app.wait_for_state("ready")
        app.upload_file(street_file)
        app.fill_numbers(iterations=2)
        app.run_attack()
        first_image, verdict = app.download_adversarial(), app.verdict.inner_text()
        app.start_long_run()

        switch_replica("second")
        if password:
            page.get_by_label("Password").fill(password)
            app.get_button("Log in").click()
        app.wait_for_progress()
        app.stop_run()
        stopped_image = app.download_adversarial()
        app.result_cards.last.get_by_role("button").click()
        expect(app.verdict).to_have_text(verdict)
        assert np.array_equal(app.download_adversarial(), first_image)
        app.get_button("Defences").click()
        expect(app.get_defence_row("jpeg")).to_contain_text("hidden")

        app.get_button("Attack").click()
        switch_replica("first")
        page.reload()
        expect(app.result_cards).to_have_count(2)
        app.result_cards.first.get_by_role("button").click()
        expect(app.remarks).to_contain_text("Stopped early")
        assert np.array_equal(app.download_adversarial(), stopped_image)
    assert 409 in dict(statuses)
    assert [url for status, url in statuses if status == 404 and "/advdemo/" in url] == errors == []
