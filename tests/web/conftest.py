"""A module's tests share one browser, and those that take `page` share one load of the page."""

from contextlib import ExitStack
from shutil import which

import pytest

from browser import build_page, create_page, launch_chromium, open_page, serve_directory

# Stops the camera, empties the gallery and resets the fields, as a first visit has them.
RESET_SCRIPT = """async () => {
    if (!flip.hidden) watch.click();
    const request = indexedDB.open("tfhand");
    await new Promise((resolve) => (request.onsuccess = resolve));
    request.result.transaction("palms", "readwrite").objectStore("palms").clear();
    request.result.close();
    new BroadcastChannel("tfhand-gallery").postMessage("changed");
    await new Promise((resolve) => addEventListener("gallerychange", resolve));
    for (const input of document.querySelectorAll("input")) input.value = input.defaultValue;
    cropped.checked = false;
    localStorage.clear();
    scrollTo(0, 0);
}"""


@pytest.fixture(scope="session")
def page_url():
    with serve_directory(build_page()) as url:
        yield url


# Playwright cannot be started twice in a thread, and the server's tests start it too, so this is not session-scoped.
@pytest.fixture(scope="module")
def chromium(page_url):
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def blank_page(chromium, page_url):
    with create_page(chromium, page_url) as page:
        yield page


@pytest.fixture
def launch_page(chromium, page_url):
    """Return a function that gives a blank page in a further browser, which has command-line flags of its own."""
    with ExitStack() as stack:

        def launch_with_flags(*flags):
            browser = stack.enter_context(chromium.browser_type.launch(executable_path=which("chromium"), args=flags))
            return stack.enter_context(create_page(browser, page_url))

        yield launch_with_flags


@pytest.fixture(scope="module")
def shared_page(chromium, page_url):
    with create_page(chromium, page_url) as page:
        yield open_page(page)


@pytest.fixture
def page(shared_page):
    """The loaded page. A test that selects a model, or changes the network, takes `blank_page` instead."""
    yield shared_page
    shared_page.evaluate(RESET_SCRIPT)
