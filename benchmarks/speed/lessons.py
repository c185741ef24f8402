"""The latency of every lesson's experiments, run in order on a new server."""

from collections.abc import Iterator

from advdemo.content.lessons import read_lessons
from benchmarks.context import Context
from benchmarks.measurement import Measurement
from benchmarks.page_timing import open_page, time_click
from tests.support.server_process import open_chromium, run_server

READING_MILLISECONDS = 3000


def _time_experiments(context: Context) -> dict[str, float]:
    """Return the seconds from click to result, by button name."""
    times = {}
    with open_chromium() as browser, run_server() as server:
        page = open_page(browser, server.url)
        page.get_by_role("button", name="Lessons", exact=True).click()
        for index, lesson in context.limit_cases(list(enumerate(read_lessons()))):
            page.get_by_label("Lesson", exact=True).select_option(index=index)
            for experiment in lesson.experiments:
                page.wait_for_timeout(READING_MILLISECONDS)
                times[experiment.button] = time_click(page, experiment.button)
    return times


def measure_lesson_latency(context: Context) -> Iterator[Measurement]:
    times = context.cache.get_or_compute("lessons", _time_experiments, context)
    for button_name, seconds in times.items():
        yield Measurement(button_name, "latency", seconds, "s")
