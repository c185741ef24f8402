"""The page without the features that Safari 16 and older lack."""

import pytest
from playwright.sync_api import expect

from tests.browser.page_object import AppPage

pytestmark = pytest.mark.slow
REMOVE_POPOVER = """
    for (const name of ["popover", "showPopover", "hidePopover", "togglePopover"]) {
        delete HTMLElement.prototype[name];
    }"""


def test_dialogs_and_enlarged_panel_work_without_popover(browser, server_url):
    with browser.new_context(viewport={"width": 1280, "height": 720}) as context:
        context.add_init_script(REMOVE_POPOVER)
        app = AppPage(context.new_page())
        page = app.page
        page.goto(f"{server_url}/?example=cyclist&model=camvid-mobile&iterations=1")
        app.wait_for_state("ready")
        assert "popover" not in page.locator("#app").inner_html()
        app.run_attack()
        app.get_button("Share…").click()
        page.get_by_text("Take it away").click()
        expect(page.locator("#share")).to_be_visible()
        page.mouse.click(5, 5)
        expect(page.locator("#share")).to_be_hidden()
        panel = page.locator("[data-panel=after]")
        panel.get_by_role("button", name="Enlarge").click()
        expect(app.get_button("Back to all panels")).to_be_visible()
        assert panel.bounding_box() == {"x": 0, "y": 0, "width": 1280, "height": 720}
        page.keyboard.press("Escape")
        expect(app.get_button("Back to all panels")).to_be_hidden()


def test_unsupported_browser_is_told_to_update(browser, server_url):
    with browser.new_context() as context:
        context.add_init_script("delete window.DecompressionStream")
        page = context.new_page()
        page.goto(server_url)
        expect(page.locator("#verdict")).to_contain_text("Update it (Safari needs version 16.5)")
