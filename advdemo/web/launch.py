"""Building, starting and stopping the web app."""

import contextlib
import html
import os
import secrets
import signal
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
import torch

from advdemo.content.examples import DEFAULT_EXAMPLE, EXAMPLES
from advdemo.content.lessons import read_lessons
from advdemo.errors import InputError
from advdemo.models.devices import select_device
from advdemo.runner.config import AttackConfig
from advdemo.server.disk_cache import DiskCache
from advdemo.server.errors import ServerBusyError
from advdemo.server.gradient_backend import GradientBackend
from advdemo.server.limits import Limits
from advdemo.server.model_allowlist import ModelAllowlist
from advdemo.server.service import AttackService
from advdemo.server.temp_directory import create_temp_directory
from advdemo.web.app import STATIC_DIRECTORY, STATIC_PREFIX, build_app_kwargs
from advdemo.web.gradio_adapter.attack_endpoint import add_attack_endpoint, get_concurrency_limit
from advdemo.web.join_url import get_join_urls, get_space_url, print_join_urls

MAX_GRADIO_SESSIONS = 500
EXPIRY_INTERVAL_SECONDS = 10
# CUDA's libraries take gigabytes, and a GPU produces steps faster than they are scored.
DEFAULT_GPU_MAX_MEMORY_MEGABYTES = 12_000


@dataclass(frozen=True)
class ServerSettings:
    """The arguments of `advdemo serve`."""

    limits: Limits
    custom_models: list[str]
    lessons_directory: Path | None
    address: str | None
    port: int | None
    password: str | None
    open_browser: bool
    share: bool


def _build_theme() -> gr.themes.Base:
    # Gradio's default fonts would be fetched from Google.
    return gr.themes.Base(
        primary_hue="indigo",
        neutral_hue="slate",
        text_size="sm",
        spacing_size="sm",
        font=["system-ui", "sans-serif"],
        font_mono=["ui-monospace", "monospace"],
    ).set(
        button_primary_background_fill="*primary_600",
        body_text_color_subdued="*neutral_600",
        body_text_color_subdued_dark="*neutral_400",
    )


def _build_blocks() -> gr.Blocks:
    """Embed the static page. Without events or gr.State, Gradio's client opens no connection."""
    styles = "".join(path.read_text("utf-8") for path in sorted(STATIC_DIRECTORY.rglob("*.css")))
    scripts = sorted(path.relative_to(STATIC_DIRECTORY) for path in STATIC_DIRECTORY.rglob("*.js"))
    # Preloading avoids one round trip for each level of imports.
    links = "".join(
        f'<link rel="modulepreload" href="{STATIC_PREFIX}/{path.as_posix()}">' for path in scripts
    )
    title = "advdemo: see adversarial examples"
    with gr.Blocks(title=title, fill_width=True, analytics_enabled=False) as blocks:
        gr.HTML(
            f"<style>{styles}</style>{links}{(STATIC_DIRECTORY / 'page.html').read_text('utf-8')}",
            js_on_load=f"import(new URL('{STATIC_PREFIX}/app.js', document.baseURI))",
            apply_default_css=False,
            elem_id="shell",
        )
    return blocks


def _create_service(settings: ServerSettings, temp_directory: Path) -> AttackService:
    # A container sees all of its host's cores, but may use only CPU_CORES of them.
    if core_count := os.environ.get("CPU_CORES"):
        torch.set_num_threads(max(1, int(float(core_count))))
    is_zerogpu = os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")
    if is_zerogpu:
        # Before any model is loaded, because the import selects the CPU for this process.
        from advdemo.web.zerogpu import ZeroGpuBackend
    limits, models = settings.limits, ModelAllowlist(settings.custom_models)
    has_gpu = is_zerogpu or select_device().type != "cpu"
    if has_gpu and "max_memory" not in limits.model_fields_set:
        limits = limits.model_copy(update={"max_memory": DEFAULT_GPU_MAX_MEMORY_MEGABYTES})
    gradients = ZeroGpuBackend(models, temp_directory) if is_zerogpu else GradientBackend()
    return AttackService(limits, temp_directory / "cache", models, gradients)


def _preload_first_example(service: AttackService) -> None:
    example, client = EXAMPLES[DEFAULT_EXAMPLE], service.cache.get_client("server")
    # The cache rejects the write if the server has already stopped, as when its port is taken.
    with contextlib.suppress(ServerBusyError):
        service.samples.load_sample(
            client, *example.get_paths(), AttackConfig.parse(example.options)
        )


def build_login_message() -> str:
    """Return the HTML of the login page's instructions.

    A Space embeds the app in an iframe, where Safari blocks the login cookie as third-party.
    """
    message = "Give any name, and the password of your class."
    if space_url := get_space_url():
        url = html.escape(space_url)
        message += (
            " If this form comes back after you log in, as it does in Safari, open"
            f' <a href="{url}" target="_blank" rel="noopener"><u>{url}</u></a> and log in there.'
        )
    return message


def _start_server(blocks: gr.Blocks, app_kwargs: dict[str, Any], settings: ServerSettings) -> None:
    def check_password(_: str, password: str) -> bool:
        return secrets.compare_digest(password.encode(), str(settings.password).encode())

    try:
        blocks.launch(
            server_name=settings.address,
            server_port=settings.port,
            inbrowser=settings.open_browser,
            share=settings.share,
            auth=check_password if settings.password else None,
            auth_message=build_login_message(),
            theme=_build_theme(),
            app_kwargs=app_kwargs,
            max_threads=get_concurrency_limit(settings.limits),
            state_session_capacity=MAX_GRADIO_SESSIONS,
            footer_links=[],
            run_history=False,
            enable_monitoring=False,
            ssr_mode=False,
            prevent_thread_lock=True,
        )
    except (OSError, OverflowError):
        raise InputError(
            "Cannot listen on that address and port; choose others with --host and --port."
        ) from None


def _install_signal_handlers() -> None:
    """Make SIGTERM (`docker stop`) and SIGHUP (a closed terminal) clean up as Ctrl-C does."""

    def interrupt_once(*_: object) -> None:
        # A closing terminal sends SIGHUP twice, and the second would abort the cleanup.
        for number in signal_numbers:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    signal_numbers = [signal.SIGTERM]
    # Windows has no SIGHUP, and under `nohup` it must stay ignored.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal_numbers.append(signal.SIGHUP)
    for number in signal_numbers:
        signal.signal(number, interrupt_once)


@contextlib.contextmanager
def _run_cache_expiry(cache: DiskCache, limits: Limits) -> Iterator[None]:
    """Remove expired entries on a background thread. On exit, close the cache to further writes."""
    stopped = threading.Event()

    def expire_periodically() -> None:
        while not stopped.wait(min(EXPIRY_INTERVAL_SECONDS, 3600 * limits.keep_hours)):
            cache.remove_expired()

    threading.Thread(target=expire_periodically, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
        cache.shut_down()


def serve(settings: ServerSettings) -> None:
    """Run the web app until it is interrupted, then delete every uploaded and derived file."""
    _install_signal_handlers()
    parent = Path(os.environ.get("GRADIO_TEMP_DIR") or tempfile.gettempdir())
    with create_temp_directory(parent) as temp_directory:
        # Gradio serves this directory, and its default one is shared with other apps.
        os.environ["GRADIO_TEMP_DIR"] = str(temp_directory / "served")
        service = _create_service(settings, temp_directory)
        with _run_cache_expiry(service.cache, settings.limits):
            threading.Thread(target=_preload_first_example, args=[service], daemon=True).start()
            lessons = read_lessons(settings.lessons_directory, service.models.titles)
            add_attack_endpoint(blocks := _build_blocks(), service)
            app_kwargs = build_app_kwargs(service, lessons, partial(get_join_urls, blocks))
            _start_server(blocks, app_kwargs, settings)
            print_join_urls(blocks)
            blocks.block_thread()
