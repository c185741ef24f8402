"""Smoke test in the system's Firefox and WebKit, which Playwright cannot drive."""

import os
import shutil
import subprocess
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from marionette_driver.marionette import Marionette
from PIL import Image
from selenium import webdriver

from advdemo.utils.formatting import format_percent
from tests.support.predictions import measure_erasure
from tests.support.server_process import find_free_port
from tests.support.service import wait_until

pytestmark = pytest.mark.slow
CSS = "css selector"


def find_executable(*names):
    executable = next(filter(None, map(shutil.which, names)), None)
    if not executable and not os.environ.get("CI"):
        pytest.skip(f"{names[0]} is not installed")
    return executable


@contextmanager
def launch_firefox(directory):
    prefs = {"browser.download.folderList": 2, "browser.download.dir": str(directory)}
    prefs["browser.download.alwaysOpenPanel"] = False
    executable, log = find_executable("firefox-esr", "firefox"), str(directory / "log")
    driver = Marionette(
        bin=executable, headless=True, port=find_free_port(), prefs=prefs, gecko_log=log
    )
    try:
        driver.start_session()
        yield driver, driver.navigate
    finally:
        driver.cleanup()


@contextmanager
def launch_webkit(directory):
    executable = find_executable("WebKitWebDriver")
    (directory / "user-dirs.dirs").write_text(f'XDG_DOWNLOAD_DIR="{directory}"\n')
    xvfb_command = [find_executable("Xvfb"), "-displayfd", "1", "-screen", "0", "1400x900x24"]
    with subprocess.Popen(xvfb_command, stdout=subprocess.PIPE, text=True) as display:
        try:
            environment = {
                "DISPLAY": f":{display.stdout.readline().strip()}",
                "XDG_CONFIG_HOME": str(directory),
            }
            service = webdriver.WebKitGTKService(executable, env=os.environ | environment)
            with webdriver.WebKitGTK(webdriver.WebKitGTKOptions(), service) as driver:
                yield driver, driver.get
        finally:
            display.terminate()


@pytest.mark.parametrize("launch", [launch_firefox, launch_webkit])
def test_upload_run_reload_and_download(launch, server_url, street, street_file, tmp_path):
    with launch(tmp_path) as (driver, navigate):

        def wait_for_element(selector):
            wait_until(lambda: driver.find_elements(CSS, selector)), selector
            return driver.find_element(CSS, selector)

        def download_file(name):
            wait_for_element(f"[data-download='{name}']:enabled").click()
            path = Path(tmp_path, name)
            wait_until(lambda: path.exists() and path.stat().st_size)
            return path

        driver.set_window_rect(width=1366, height=860)
        navigate(f"{server_url}/?model=camvid-deeplab&epsilon=12&alpha=2")
        wait_for_element("#verdict[data-state=ready]")
        driver.find_element(CSS, "#photo input").send_keys(str(street_file))
        wait_for_element("#erase input[value=Pedestrian]:checked")
        wait_for_element("#run:enabled").click()
        wait_for_element("#play:enabled")
        driver.refresh()
        wait_for_element("#play:enabled")
        adversarial = np.array(Image.open(download_file("adversarial.png")))
        hidden, _ = measure_erasure(street, adversarial, "Pedestrian")
        assert hidden > 0.5
        assert f"{format_percent(hidden)} hidden" in wait_for_element("#verdict").text
        count_colours = """const canvas = document.querySelector("[data-panel=after] canvas");
            const { width, height } = canvas;
            return new Set(canvas.getContext("2d").getImageData(0, 0, width, height).data).size"""
        assert driver.execute_script(count_colours) > 100
        wait_for_element("#share-button").click()
        assert Image.open(download_file("figure.png")).size == (1920, 1080)
        assert Image.open(download_file("attack.gif")).n_frames > 2
        with zipfile.ZipFile(download_file("result.zip")) as archive:
            assert np.array_equal(Image.open(archive.open("adversarial.png")), adversarial)
