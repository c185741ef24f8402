"""Timing inside the browser, which excludes Playwright's round trips."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from playwright.sync_api import Browser, Page, ViewportSize

VIEWPORT: ViewportSize = {"width": 1366, "height": 768}
TIMEOUT_SECONDS = 120
READY_SELECTOR = "#verdict[data-state=ready]"
RESULT_SELECTOR = "#verdict:is([data-state=fooled], [data-state=done])"

# A match that exists before the event is stale, and counts only after it has disappeared once.
_START_STOPWATCH_SCRIPT = """({ eventType, selector, textPattern, timeoutSeconds }) => {
    const pattern = new RegExp(textPattern);
    const hasMatch = () =>
        [...document.querySelectorAll(selector)].some((node) => pattern.test(node.textContent));
    window.elapsedSeconds = new Promise((resolve) => {
        setTimeout(resolve, 1000 * timeoutSeconds, null);
        document.addEventListener(eventType, () => {
            const startTime = performance.now();
            let isStale = hasMatch();
            new MutationObserver((_, observer) => {
                if (!hasMatch()) {
                    isStale = false;
                } else if (!isStale) {
                    observer.disconnect();
                    requestAnimationFrame(() => resolve((performance.now() - startTime) / 1000));
                }
            }).observe(document.body, { subtree: true, childList: true, attributes: true });
        }, { capture: true, once: true });
    });
}"""


def open_page(browser: Browser, url: str) -> Page:
    """Return a new page once it is ready for input."""
    page = browser.new_page(viewport=VIEWPORT)
    page.set_default_timeout(1000 * TIMEOUT_SECONDS)
    page.goto(url)
    page.wait_for_selector(READY_SELECTOR)
    return page


def time_action(
    page: Page,
    action: Callable[[], None],
    event_type: str,
    selector: str,
    text_pattern: str = "",
    timeout_seconds: float = TIMEOUT_SECONDS,
) -> float:
    """Return the seconds from the DOM event that `action` fires to the first matching frame.

    A frame matches if an element has `selector` and its text contains the regular expression
    `text_pattern`. Raise TimeoutError if none does within `timeout_seconds`.
    """
    page.evaluate(
        _START_STOPWATCH_SCRIPT,
        {
            "eventType": event_type,
            "selector": selector,
            "textPattern": text_pattern,
            "timeoutSeconds": timeout_seconds,
        },
    )
    action()
    seconds = page.evaluate("window.elapsedSeconds")
    if seconds is None:
        raise TimeoutError(
            f"Nothing matched {selector} within {timeout_seconds} s of the {event_type} event. "
            f"#verdict reads: {page.inner_text('#verdict')}"
        )
    return float(seconds)


def time_click(
    page: Page,
    button_name: str,
    selector: str = RESULT_SELECTOR,
    text_pattern: str = "",
    timeout_seconds: float = TIMEOUT_SECONDS,
) -> float:
    button = page.get_by_role("button", name=button_name, exact=True)
    return time_action(page, button.click, "click", selector, text_pattern, timeout_seconds)


def time_upload(page: Page, path: Path) -> float:
    """Return the seconds from choosing an image file to the page being ready to attack it."""
    choose_file = partial(page.set_input_files, "#photo-file", path)
    return time_action(page, choose_file, "change", READY_SELECTOR)


def select_model(page: Page, model_name: str) -> None:
    """Switch to `model_name` if the page selected another model for the uploaded image."""
    if page.input_value("#model") != model_name:
        page.select_option("#model", model_name)
        page.wait_for_selector(READY_SELECTOR)
        # Let the server finish warming up the model for attacks.
        page.wait_for_timeout(2000)
