"""Paths of the bundled assets and of the cache directory."""

import os
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).parent
# The assets are inside the package in a wheel, and beside it in a checkout.
ASSETS = _PACKAGE / "assets" if (_PACKAGE / "assets").is_dir() else _PACKAGE.parent / "assets"
BUNDLED_PERTURBATIONS = ASSETS / "learned"
BUNDLED_CLIP = ASSETS / "clips/square.mp4"


def get_cache_directory() -> Path:
    """Return $ADVDEMO_CACHE, or else the platform's user cache directory for advdemo."""
    return Path(os.environ.get("ADVDEMO_CACHE") or platformdirs.user_cache_dir("advdemo"))
