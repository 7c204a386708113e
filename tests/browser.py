"""The browser driver of the benchmarks, with a skip where Chromium or the page's dependencies are missing."""

import base64
import io
import shutil
import subprocess

import numpy as np
from PIL import Image

from benchmarks.common import browser
from benchmarks.common.browser import (
    TIMEOUT_MS,
    WEB,
    create_fake_camera,
    create_page,
    enroll_photos,
    identify_photo,
    launch_chromium,
    open_page,
    read_result,
    read_status,
    serve_directory,
)
from helpers import require_program

__all__ = [
    "TIMEOUT_MS",
    "WEB",
    "build_page",
    "create_fake_camera",
    "create_page",
    "encode_image",
    "enroll_photos",
    "identify_photo",
    "launch_chromium",
    "open_page",
    "read_result",
    "read_status",
    "route_module",
    "serve_directory",
]


def build_page():
    is_available = shutil.which("chromium") and (WEB / "node_modules").is_dir()
    require_program(is_available, "chromium, and `npm install` in edge/web")
    return browser.build_page()


def encode_image(image, file_format="PNG", **options):
    """Return `image` as the base64 text of a file, which a script on the page can decode."""
    Image.fromarray(np.asarray(image)).save(file := io.BytesIO(), file_format, **options)
    return base64.b64encode(file.getvalue()).decode()


def route_module(page, path):
    """Let `page` import the source module `path`, which the build does not export."""
    source = subprocess.check_output(["node_modules/.bin/esbuild", "--bundle", "--format=esm", path], cwd=WEB)
    page.route(f"**/{path}", lambda route: route.fulfill(body=source, content_type="text/javascript"))
