"""Drive the built web page in headless Chromium, with a phone-sized viewport."""

import functools
import http.server
import io
import json
import shutil
import subprocess
import threading
from contextlib import contextmanager

from PIL import Image

from benchmarks.common.timing import ROOT

WEB = ROOT / "edge" / "web"
TIMEOUT_MS = 120_000


class _QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@functools.cache
def build_page():
    subprocess.run(["npm", "run", "--silent", "build"], cwd=WEB, check=True)
    return WEB / "dist"


@contextmanager
def serve_directory(directory):
    """Serve `directory` on loopback, and yield its URL, which is not the server's root."""
    handler = functools.partial(_QuietHandler, directory=directory.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{directory.name}/"
        server.shutdown()


@contextmanager
def launch_chromium(*flags):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@contextmanager
def create_page(browser, base_url, service_workers="block"):
    """Yield a blank page with empty storage. On exit, assert no request outside `base_url` and no page error."""
    requests, failures = [], []
    with browser.new_context(
        viewport={"width": 390, "height": 844}, has_touch=True, base_url=base_url, service_workers=service_workers
    ) as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.on("request", lambda request: requests.append((request.method, request.url)))
        context.on("weberror", lambda event: failures.append(event.error))
        yield context.new_page()
    assert all(method == "GET" and url.startswith(base_url) for method, url in requests)
    assert not failures


@contextmanager
def launch_browser(*flags):
    """Yield a blank page in a new browser, whose base URL is the served build."""
    with serve_directory(build_page()) as url, launch_chromium(*flags) as browser, create_page(browser, url) as page:
        yield page


def create_fake_camera(path, images):
    """Write the grayscale `images` to `path`, and return Chromium's flags for a camera that loops them at 30 fps."""
    with path.open("wb") as file:
        for image in images:
            Image.fromarray(image).convert("RGB").save(jpeg := io.BytesIO(), "JPEG", quality=92)
            file.write(jpeg.getvalue())
    return (
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-video-capture={path}",
    )


def read_status(page, output):
    """Wait until the element with the ID `output` is not busy, and return its text."""
    return page.wait_for_selector(f"#{output}:not(:empty):not([data-state=busy])").inner_text()


def read_result(page, output):
    text = read_status(page, output)
    assert page.get_attribute(f"#{output}", "data-result"), text
    return json.loads(page.get_attribute(f"#{output}", "data-result"))


def open_page(page, address="./"):
    page.goto(address)
    read_status(page, "hands")
    return page


def enroll_photos(page, name, *image_paths):
    page.fill("#name", name)
    page.set_input_files("#photographs", image_paths)
    return read_status(page, "enrolment")


def collect_camera_decisions(page, seconds):
    """Return the (time, name) of each decision in the first `seconds` of the camera stream."""
    page.evaluate("""window.decisions = []; new MutationObserver(() => answer.dataset.result &&
        decisions.push([preview.currentTime, JSON.parse(answer.dataset.result).name])
    ).observe(answer, {attributeFilter: ["data-result"]})""")
    page.click("#watch")
    page.wait_for_function(f"() => preview.currentTime > {seconds}", timeout=TIMEOUT_MS + 1000 * seconds)
    return [(time_s, name) for time_s, name in page.evaluate("decisions") if time_s < seconds]


def identify_photo(page, image_path):
    page.set_input_files("#probe", image_path)
    return read_status(page, "answer")
