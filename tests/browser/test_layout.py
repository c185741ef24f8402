"""Responsive layout and accessibility."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.browser.page_object import FIND_LAYOUT_OVERFLOWS

pytestmark = pytest.mark.slow
FAST_MODEL_QUERY = "?example=cyclist&model=camvid-mobile&erase=Bicyclist&iterations=3"
WIDTHS = (360, 390, 601, 900, 901, 1000, 1101, 1241, 1280, 1920)


def iterate_layouts(app):
    """Put the page into each of its layouts, and yield the layout's name."""
    yield "photo"
    app.run_attack()
    app.paint_stroke((50, 40))
    app.fill_numbers(iterations=2)
    app.run_attack()
    app.page.get_by_label("Brush", exact=True).check()
    yield "result"
    app.get_button("x + δ = x′").click()
    yield "equation"
    app.get_button("x + δ = x′").click()
    app.compare_results(1, 2)
    yield "compare"
    app.get_button("Defences").click()
    expect(app.get_defence_row("model")).to_be_visible()
    yield "defences"
    app.get_button("Attack").click()
    app.get_button("Lessons").click()
    app.page.get_by_text("What happens, and why").click()
    yield "lessons"
    app.get_button("Present").click()
    yield "present"


@pytest.mark.parametrize(
    "query", [FAST_MODEL_QUERY, "?example=panda"], ids=["segmenter", "classifier"]
)
def test_no_element_overflows_or_overlaps_at_any_width(open_app, query):
    app, findings = open_app(query), {}
    for layout in iterate_layouts(app):
        for width in WIDTHS:
            app.page.set_viewport_size({"width": width, "height": 720})
            app.wait_for_render()
            findings[layout, width] = app.page.evaluate(FIND_LAYOUT_OVERFLOWS)
    overflows = {key: items for key, items in findings.items() if items}
    assert not overflows, str(overflows)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_axe_reports_no_accessibility_violations(open_app, scheme):
    app = open_app(FAST_MODEL_QUERY, color_scheme=scheme)
    app.open_more_options()
    for layout in iterate_layouts(app):
        app.wait_for_render()
        findings = Axe().run(app.page)
        assert not findings.violations_count, f"{layout}: {findings.generate_report()}"


def test_projector_viewport_fits_main_controls_and_large_panels(open_app):
    app = open_app(FAST_MODEL_QUERY, size=(1280, 720))
    for control in (
        *map(app.get_number_input, ("epsilon", "alpha", "iterations")),
        app.get_button("500 tries"),
    ):
        expect(control).to_be_in_viewport(ratio=1)
    app.run_attack()
    assert app.page.evaluate("document.documentElement.scrollHeight") <= 720
    assert app.get_canvas("after").bounding_box()["height"] >= 330
    app.fill_numbers(iterations=1)
    app.run_attack()
    expect(app.result_cards.last).to_be_in_viewport(ratio=1)
    app.get_button("Present").click()
    expect(app.get_number_input("epsilon")).to_be_hidden()
    expect(app.get_button("Run")).to_be_in_viewport(ratio=1)
    app.page.keyboard.press("Escape")
    expect(app.get_number_input("epsilon")).to_be_visible()


@pytest.mark.parametrize(
    "query", [FAST_MODEL_QUERY, "?example=panda"], ids=["segmenter", "classifier"]
)
def test_phone_viewport_shows_run_button_and_then_result(open_app, query):
    app = open_app(query, size=(390, 664), is_mobile=True, has_touch=True)
    for locator in (app.get_button("Camera"), app.get_canvas("original"), app.get_button("Run")):
        expect(locator).to_be_in_viewport(ratio=1)
    app.run_attack("Find the smallest ε" if query != FAST_MODEL_QUERY else "Run")
    for locator in (app.verdict, app.get_canvas("before"), app.get_canvas("after")):
        expect(locator).to_be_in_viewport(ratio=0.99)
    app.fill_numbers(iterations=1)
    app.run_attack()
    app.result_cards.last.get_by_role("button").click()
    expect(app.get_canvas("after")).to_be_in_viewport(ratio=0.99)


def test_labels_use_plain_language(open_app):
    app = open_app(FAST_MODEL_QUERY)
    app.open_more_options()
    app.run_attack()
    expect(app.page.locator("#panels .title:visible")).to_contain_text(
        ["Original photo", "The change", "Attacked photo", "Before: what", "After: what"]
    )
    expect(app.page.get_by_role("group", name="Guess single pixels")).to_contain_text("500 tries")
    expect(app.page.get_by_label("Defence to beat")).to_be_visible()
    expect(app.page.get_by_label("Nothing: confuse it everywhere")).to_be_attached()
    app.select_panel_mode("before", "What the attack wants")
    expect(app.page.locator("[data-panel=before] .badge")).to_have_text("the goal, not a result")


def test_phone_scrolls_to_error_from_offscreen_control(open_app, tmp_path):
    app = open_app(FAST_MODEL_QUERY, size=(390, 664), is_mobile=True, has_touch=True)
    app.open_more_options()
    app.page.locator("#labels").scroll_into_view_if_needed()
    expect(app.verdict).not_to_be_in_viewport()
    (tmp_path / "notes.txt").write_text("words")
    app.upload_file(tmp_path / "notes.txt", selector="#labels-file")
    expect(app.verdict).to_contain_text("not an image")
    expect(app.verdict).to_be_in_viewport(ratio=0.99)
