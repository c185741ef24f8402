"""Page object for the app's main page."""

import base64
import io
import re
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect

FIND_LAYOUT_OVERFLOWS = Path(__file__).with_name("find_layout_overflows.js").read_text()


class AppPage:
    def __init__(self, page):
        self.page = page
        self.verdict = page.locator("#verdict")
        self.remarks = page.locator("#remarks")
        self.result_cards = page.locator("#gallery li")

    def wait_for_state(self, *states):
        expect(self.verdict).to_have_attribute("data-state", re.compile("|".join(states)))

    def wait_for_render(self):
        self.page.evaluate(
            "new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))"
        )

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def log_in(self, password):
        self.page.locator("input[type=text]").fill("Ada")
        self.page.locator("input[type=password]").fill(password)
        self.get_button("Login").click()

    def wait_until_loaded(self):
        self.wait_for_render()
        self.wait_for_state("ready", "error", "fooled", "done", "running")

    def upload_file(self, path, selector="#photo input[type=file]"):
        self.page.locator(selector).set_input_files(path)
        self.wait_until_loaded()

    def select_option(self, select_id, label):
        self.page.locator(f"select#{select_id}, #{select_id} select").select_option(label=label)
        self.wait_until_loaded()

    def select_method(self, title):
        self.select_option("method", title)

    def open_more_options(self):
        self.page.get_by_text("More options").click()

    def select_erased_class(self, name):
        if self.get_button("All…").is_visible():
            self.get_button("All…").click()
        self.page.locator(f"#erase input[value='{name}']").check()

    def paint_stroke(self, *points):
        self.page.get_by_label("Brush", exact=True).check()
        self.wait_for_render()
        mouse = self.page.mouse
        panel = "before" if self.get_canvas("before").is_visible() else "original"
        first_position, *other_positions = (
            self.get_screen_position(panel, *point) for point in points
        )
        mouse.move(*first_position)
        mouse.down()
        for position in other_positions:
            mouse.move(*position, steps=10)
        mouse.up()

    def start_long_run(self):
        self.select_method("RISPP")
        self.fill_numbers(tries=20_000)
        self.get_button("Run").click()
        self.wait_for_progress()

    def wait_for_progress(self):
        """Wait until the running job's step count advances."""
        progress_pattern = re.compile(r"\d of [\d,]+…")
        expect(self.verdict).to_contain_text(progress_pattern)
        expect(self.verdict).not_to_have_text(self.verdict.inner_text())
        expect(self.verdict).to_contain_text(progress_pattern)

    def stop_run(self):
        self.get_button("Stop").click()
        expect(self.remarks).to_contain_text("Stopped early")

    def get_defence_row(self, defence_name):
        return self.page.locator(f"tr[data-defence={defence_name}][aria-busy=false]")

    def get_number_input(self, name):
        return self.page.locator(f"#{name} input[type=number]")

    def fill_numbers(self, **numbers):
        for name, value in numbers.items():
            self.get_number_input(name).fill(str(value))

    def run_attack(self, button="Run"):
        result_count = self.result_cards.count()
        self.get_button(button).click()
        expect(self.result_cards).to_have_count(result_count + 1)
        expect(self.get_button("Play")).to_be_enabled()

    def compare_results(self, *numbers):
        for number in numbers:
            self.page.get_by_label(f"Compare result {number}").check()

    def download_file(self, name="Download PNG"):
        if name != "Download PNG":
            self.get_button("Share…").click()
        with self.page.expect_download() as download_info:
            self.get_button(name).click()
        self.page.keyboard.press("Escape")
        return Path(download_info.value.path())

    def download_adversarial(self):
        return np.array(Image.open(self.download_file()))

    def get_canvas(self, panel):
        return self.page.locator(f"[data-panel={panel}] canvas")

    def select_panel_mode(self, panel, mode):
        select_id = self.page.locator(f"[data-panel={panel}] select")
        select_id.hover()
        select_id.select_option(label=mode)
        self.wait_for_render()

    def read_canvas_pixels(self, panel):
        self.wait_for_render()
        encoded = self.get_canvas(panel).evaluate("(canvas) => canvas.toDataURL()").split(",")[1]
        return np.array(Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGB"))

    def get_screen_position(self, panel, x, y, size=(140, 160)):
        """Return the screen position of pixel (x, y) in an unzoomed image of `size`."""
        bounds = self.get_canvas(panel).bounding_box()
        scale = min(bounds["width"] / size[0], bounds["height"] / size[1])
        return (
            bounds["x"] + bounds["width"] / 2 + (x + 0.5 - size[0] / 2) * scale,
            bounds["y"] + bounds["height"] / 2 + (y + 0.5 - size[1] / 2) * scale,
        )

    def read_probe(self):
        self.wait_for_render()
        return self.page.locator("#probe b").all_inner_texts()

    def read_probe_point(self):
        return tuple(map(int, self.read_probe()[0].split(", ")))
