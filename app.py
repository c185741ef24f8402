"""The web app, for `python app.py` and Hugging Face Spaces."""

import os

from advdemo.cli import run

if __name__ == "__main__":
    if os.environ.get("SPACES_ZERO_GPU"):
        import spaces  # noqa: F401 (it patches torch, which nothing has imported yet)
    run()
