"""The URL and QR code that `advdemo serve` prints."""

import io
import socket
from types import SimpleNamespace

import gradio as gr
import psutil
import pytest
import segno

from advdemo.cli import main
from advdemo.web import launch
from advdemo.web.join_url import get_network_urls

INTERFACES = {
    "lo": "127.0.0.1",
    "docker0": "172.17.0.1",
    "eth0": "10.0.0.9",
    "eth1": "169.254.3.3",
    "wlan0": "192.168.1.7",
}


@pytest.fixture(autouse=True)
def mock_network(monkeypatch):
    addresses = {
        name: [SimpleNamespace(family=socket.AF_INET, address=address)]
        for name, address in INTERFACES.items()
    }
    states = {name: SimpleNamespace(isup=name != "eth0") for name in INTERFACES}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: addresses)
    monkeypatch.setattr(psutil, "net_if_stats", lambda: states)


def test_network_urls_exclude_loopback_and_list_virtual_interfaces_last():
    assert get_network_urls("0.0.0.0", 80) == ["http://192.168.1.7:80", "http://172.17.0.1:80"]
    assert get_network_urls("10.1.1.1", 80) == ["http://10.1.1.1:80"]
    assert get_network_urls("127.0.0.1", 80) == get_network_urls("localhost", 80) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "url"),
    [
        ([], None),
        (["--host", "0.0.0.0"], "http://192.168.1.7:7860"),
        (["--share"], "https://class.example"),
    ],
)
def test_serve_prints_join_url_and_shares_only_on_request(
    monkeypatch, capsys, tmp_path, flags, url
):
    def mock_launch(blocks, server_name, share, **_):
        blocks.server_name, blocks.server_port = server_name or "127.0.0.1", 7860
        blocks.share_url = {True: "https://class.example", False: None}[share]

    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path))
    monkeypatch.setenv("GRADIO_SHARE", "true")
    monkeypatch.setattr(gr.Blocks, "launch", mock_launch)
    monkeypatch.setattr(gr.Blocks, "block_thread", lambda _: None)
    monkeypatch.setattr(launch.signal, "signal", lambda *_: None)
    monkeypatch.setattr(launch, "_preload_first_example", lambda _: None)
    assert main(["serve", *flags]) == 0
    printed = capsys.readouterr().out
    if url:
        assert f"Students open {url}" in printed
        segno.make_qr(url).terminal(qr_code := io.StringIO(), compact=True, border=2)
        assert qr_code.getvalue() in printed
    else:
        assert printed == ""
