"""Write the report files that an evaluation derives from its database."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from advdemo.errors import InputError
from advdemo.evaluation.result_database import ResultDatabase
from advdemo.outputs.directory import OutputDirectory
from advdemo.storage.tables import UTF8_BOM, format_csv_line

RESULTS_FILE, SUMMARY_FILE, PLOTS_FILE = "results.csv", "summary.csv", "plots.png"
REPORT_FILES = (RESULTS_FILE, SUMMARY_FILE, PLOTS_FILE)
MIN_REFRESH_INTERVAL_SECONDS = 1
MAX_REFRESH_TIME_FRACTION = 0.02


class ReportWriter:
    def __init__(
        self, output: OutputDirectory, database: ResultDatabase, columns: list[str]
    ) -> None:
        self._output = output
        self._database = database
        self._columns = columns
        self._next_refresh_time = 0.0

    def _write_chunks(self, name: str, chunks: Iterable[bytes]) -> None:
        with self._output.open(name) as file:
            file.writelines(chunks)

    def write_report(self, name: str, get_chunks: Callable[[], Iterable[bytes]]) -> None:
        """Write the file `name`, or STEM.new.SUFFIX if it is locked or was edited meanwhile."""
        fallback_name = name.replace(".", ".new.")
        try:
            self._write_chunks(name, get_chunks())
        except InputError:
            self._write_chunks(fallback_name, get_chunks())
            logging.warning("%s is locked or was edited; wrote %s instead.", name, fallback_name)
        else:
            self.remove_report(fallback_name)

    def remove_report(self, name: str) -> None:
        """Delete the file `name`, unless it is locked or was edited."""
        with suppress(InputError):
            self._output.remove(name)

    def format_results(self) -> Iterator[bytes]:
        """Yield the lines of results.csv, starting with the header."""
        yield UTF8_BOM + format_csv_line(self._columns)
        for row in self._database.iterate_rows():
            yield format_csv_line(map(row.values.get, self._columns))

    def refresh_results(self) -> None:
        """Rewrite results.csv, ignoring write errors. Throttled by the time that a write takes."""
        if (start_time := time.monotonic()) < self._next_refresh_time:
            return
        with suppress(InputError):
            self._write_chunks(RESULTS_FILE, self.format_results())
        interval = (time.monotonic() - start_time) / MAX_REFRESH_TIME_FRACTION
        self._next_refresh_time = start_time + max(interval, MIN_REFRESH_INTERVAL_SECONDS)
