"""The URL at which students reach the server, and its QR code."""

import ipaddress
import os
import socket

import gradio as gr
import psutil
import segno

# Prefixes of the network interfaces of containers, virtual machines and tunnels.
_VIRTUAL_PREFIXES = ("docker", "br-", "bridge", "veth", "virbr", "vmnet", "vbox")
_TUNNEL_PREFIXES = ("tun", "utun", "tailscale", "wg")


def render_qr_svg(url: str) -> str:
    """Return the QR code of `url` as inline SVG that scales to its container."""
    return str(segno.make_qr(url).svg_inline(light="white", omitsize=True))


def get_space_url() -> str | None:
    """Return the direct URL of the Hugging Face Space that this process runs in, if any."""
    hosts = os.environ.get("SPACE_HOST")
    return f"https://{hosts.split(',')[0]}" if hosts else None


def _list_network_addresses() -> list[str]:
    """Return the routable IPv4 addresses of the interfaces that are up, virtual ones last."""
    stats, physical, virtual = psutil.net_if_stats(), list[str](), list[str]()
    for name, entries in psutil.net_if_addrs().items():
        is_virtual = name.lower().startswith(_VIRTUAL_PREFIXES + _TUNNEL_PREFIXES)
        for entry in entries:
            if entry.family == socket.AF_INET and name in stats and stats[name].isup:
                address = ipaddress.ip_address(entry.address)
                if not (address.is_loopback or address.is_link_local):
                    (virtual if is_virtual else physical).append(entry.address)
    return physical + virtual


def get_network_urls(host: str, port: int) -> list[str]:
    """Return the URLs at which other machines reach a server bound to `host`, likeliest first."""
    if host in ("0.0.0.0", "[::]", "::"):
        return [f"http://{address}:{port}" for address in _list_network_addresses()]
    is_loopback = host in ("localhost", "[::1]", "::1") or host.startswith("127.")
    return [] if is_loopback else [f"http://{host}:{port}"]


def get_join_urls(blocks: gr.Blocks) -> list[str]:
    """Return a launched app's public URLs. Those of a proxy or a container may be unknown."""
    if blocks.share_url:
        return [blocks.share_url]
    if blocks.root_path.startswith(("http://", "https://")):
        return [blocks.root_path]
    if space_url := get_space_url():
        return [space_url]
    if blocks.root_path or os.environ.get("ADVDEMO_IN_CONTAINER"):
        return []
    return get_network_urls(blocks.server_name, blocks.server_port)


def print_join_urls(blocks: gr.Blocks) -> None:
    if urls := get_join_urls(blocks):
        print(f"Students open {urls[0]}", *(f"or {url}" for url in urls[1:]))
        segno.make_qr(urls[0]).terminal(compact=True, border=2)
        print(flush=True)
