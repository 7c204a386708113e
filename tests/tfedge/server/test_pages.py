"""The admin page and a door's display, in Chromium at a phone's size."""

import shutil

import pytest

from benchmarks.common.server_process import TIMEOUT_S, upload_photographs, wait_until
from helpers import require_program

from .conftest import VIDEO_SUBJECT, get_door

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]
MARKUP_NAME = "<img src=x onerror=alert(1)> Zoë"


@pytest.fixture(scope="module")
def open_page(shared_server):
    """Yield a function that opens a path in a browser context of its own."""
    from playwright.sync_api import sync_playwright

    require_program(shutil.which("chromium"), "chromium")
    errors = []

    def create_page(path):
        page = browser.new_page(viewport={"width": 390, "height": 700}, base_url=shared_server.url)
        page.set_default_timeout(1000 * TIMEOUT_S)
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(path)
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        yield create_page
    assert not errors


@pytest.fixture(scope="module")
def page(open_page, shared_server):
    page = open_page("/")
    page.fill("#token", shared_server.token)
    page.click("#submit")
    return page


def wait_for_text(page, selector, text):
    page.locator(selector).filter(has_text=text).wait_for()


def remove_person(page, name):
    page.locator(".person").filter(has_text=name).locator("[data-action=remove]").dblclick()
    wait_for_text(page, "#remove-title", name)
    page.dblclick("#remove-form .danger")
    wait_for_text(page, "#toast", "was removed")


@pytest.mark.parametrize("source", ["door", "upload"])
def test_enrolled_person_is_accepted_until_removed(server, cameras, subscriber, page, open_page, get_photos, source):
    wait_for_text(page, "#people-empty", "Nobody is enrolled")
    if source == "door":
        cameras.connect_video("front", "hand")
        wait_for_text(page, "#banner", "Out of service: back, lab.")
    page.click("#new-person")
    page.fill("[name=person]", MARKUP_NAME)
    page.select_option("[name=source]", "front" if source == "door" else "")
    if source == "upload":
        page.set_input_files("[name=images]", get_photos(VIDEO_SUBJECT)[:2])
    page.dblclick("#person-submit")
    if source == "door":
        page.wait_for_selector("#capture-preview")
    wait_for_text(page, ".person h3", MARKUP_NAME)
    cameras.disconnect_videos()

    display = open_page(f"/login#token={server.client.get('/api/doors/front/tokens').json()['display']}")
    wait_for_text(display, "#text", "Out of service")
    cameras.connect_video("front", "presentation")
    wait_for_text(display, "[data-state=accepted] #name", MARKUP_NAME)
    wait_until(lambda: MARKUP_NAME in [event["name"] for event in subscriber.get_decisions("front")])

    cameras.connect_video("front", "empty")
    display.wait_for_selector("[data-state=idle] #name:empty", state="attached")
    remove_person(page, MARKUP_NAME)
    assert server.client.get("/api/people").json() == []
    if source == "upload":
        cameras.connect_video("front", "presentation")
        wait_for_text(display, "[data-state=rejected] #text", "not recognised")
    display.close()


def test_page_recovers_from_failures(server, cameras, page, get_photos):
    for name, subject in (("ada", 2), ("bob", 4)):
        upload_photographs(server.client, name, get_photos(subject)[0], badge=name, until="2999-01-01T18:00Z")
    cameras.connect_video("back", "empty")
    wait_until(lambda: get_door(server, "back")["available"])
    page.reload()

    page.locator("[data-action=add]").first.click()
    page.select_option("[name=source]", "back")
    page.click("#person-submit")
    page.click("#capture-cancel")
    page.click("#person-submit")
    wait_for_text(page, "#capture-prompt", "Show an open palm")
    cameras.disconnect_videos()
    wait_for_text(page, "#person-error", "The camera has stopped")
    page.click("#person-form [data-close]")

    page.locator("[data-action=edit]").first.click()
    page.fill("[name=badge]", "bob")
    page.click("#person-submit")
    wait_for_text(page, "#person-error", "already belongs to 'bob'")
    page.fill("[name=badge]", "1001")
    page.check("[name=door][value=lab]")
    page.route("**/api/people/ada", lambda route: route.abort(), times=1)
    page.click("#person-submit")
    wait_for_text(page, "#person-error", "cannot be reached")
    page.context.clear_cookies()
    page.fill("#login-form [name=token]", server.token)
    page.click("#login-form button")
    page.click("#person-submit")
    wait_for_text(page, ".person", "Badge 1001 · Only lab")

    remove_person(page, "bob")
    (ada,) = server.client.get("/api/people").json()
    assert (ada["name"], ada["until"]) == ("ada", "2999-01-01T18:00:00+00:00")
    page.click("nav >> text=Log")
    page.fill("#log-filter [name=name]", "ada")
    with page.expect_download() as download:
        page.click("#export-log")
    assert [line.split(",")[1] for line in download.value.path().read_text().split()[1:]] == ["changed", "enrolled"]
    page.click("nav >> text=People")
