"""What the page displays as its state changes, at a phone's size."""

import base64
import hashlib
import json
import os
import shutil
import time

import numpy as np
import pytest
from PIL import Image

from browser import (
    build_page,
    create_page,
    encode_image,
    enroll_photos,
    identify_photo,
    open_page,
    read_result,
    read_status,
    route_module,
    serve_directory,
)
from error_helpers import join_images
from helpers import get_photo_path
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_FRAME

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]
EMPTY_FRAME = np.full((480, 640), 120, np.uint8)
# Replaces the camera with a canvas that loops `frames`. Unlike Chromium's fake camera, a test can change its content.
CAMERA_SCRIPT = """async (frames) => {
    const decode = (text) => createImageBitmap(new Blob([Uint8Array.from(atob(text), (c) => c.charCodeAt(0))]));
    window.bitmaps = await Promise.all(frames.map(decode));
    navigator.mediaDevices.getUserMedia = async () => {
        const canvas = document.createElement("canvas");
        const [context, stream] = [canvas.getContext("2d"), canvas.captureStream()];
        (function drawFrame() {
            const bitmap = bitmaps[0];
            bitmaps.push(bitmaps.shift());
            Object.assign(canvas, { width: bitmap.width, height: bitmap.height });
            context.drawImage(bitmap, 0, 0);
            if (stream.active) setTimeout(drawFrame, 60);
        })();
        return stream;
    };
}"""


def show_to_camera(page, *images):
    page.evaluate(CAMERA_SCRIPT, [encode_image(image) for image in images])


def remove_subject(page, name):
    page.once("dialog", lambda dialog: dialog.accept())
    page.tap(f"[aria-label='Remove {name}']")
    assert read_status(page, "enrolment") == f"{name} has been removed."


def get_names(page):
    return page.locator("#people span").all_inner_texts()


def is_on_screen(page, selector):
    box = page.locator(selector).bounding_box()
    return box["y"] > -1 and box["y"] + box["height"] < page.viewport_size["height"] + 1


@pytest.fixture
def photos(palm_photo_directory):
    """The paths of three images each of ada's palm and bob's."""
    return {
        name: [get_photo_path(palm_photo_directory, subject, index) for index in range(3)]
        for name, subject in (("ada", 0), ("bob", 2))
    }


def test_empty_gallery_prompts_for_enrollment(page, photos):
    prompt = "enrol a palm first"
    assert prompt in read_status(page, "answer") and prompt in identify_photo(page, photos["ada"][0])
    show_to_camera(page, EMPTY_FRAME)
    page.tap("#watch")
    assert prompt in read_status(page, "answer")
    enroll_photos(page, "ada", photos["ada"][0])
    assert "Nobody" not in page.inner_text("body")


def test_removal_needs_confirmation_and_double_tap_removes_one_subject(page, photos):
    for name, paths in photos.items():
        enroll_photos(page, name, paths[0])
    button, messages = page.locator("[aria-label='Remove ada']"), []
    page.once("dialog", lambda dialog: (messages.append(dialog.message), dialog.dismiss()))
    button.tap()
    assert get_names(page) == ["ada", "bob"] and messages == ["Remove ada? This cannot be undone."]
    box = button.bounding_box()
    remove_subject(page, "ada")
    page.on("dialog", accept := lambda dialog: dialog.accept())
    page.mouse.move(box["x"] + 20, box["y"] + 20)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.remove_listener("dialog", accept)
    assert page.evaluate("document.activeElement.ariaLabel") == "Remove bob"
    assert read_status(page, "enrolment") == "ada has been removed." and get_names(page) == ["bob"]


def test_match_is_cleared_when_hand_leaves_camera_stops_or_subject_is_removed(page, photos):
    def present_hand():
        show_to_camera(page, Image.open(photos["ada"][1]))
        if page.is_hidden("#preview"):
            page.tap("#watch")
        page.wait_for_selector("#answer[data-state=good]:has-text('This is ada')")

    for name, paths in photos.items():
        enroll_photos(page, name, paths[0])
    present_hand()
    show_to_camera(page, EMPTY_FRAME)
    page.wait_for_selector("#answer[data-state=plain]:text-is('Show an open palm to the camera.')")
    present_hand()
    page.tap("#watch")
    assert page.is_hidden("#answer")
    present_hand()
    remove_subject(page, "ada")
    assert "ada" not in page.text_content("#answer")
    page.wait_for_selector("#answer:has-text('Not recognised')")
    assert "This is bob" in identify_photo(page, photos["bob"][1])
    remove_subject(page, "bob")
    assert page.is_hidden("#answer")


def test_removal_in_another_tab_clears_match(page, photos):
    enroll_photos(page, "ada", photos["ada"][0])
    assert "This is ada" in identify_photo(page, photos["ada"][1])
    with page.context.new_page() as other_tab:
        remove_subject(open_page(other_tab), "ada")
    page.wait_for_selector("#answer", state="hidden")
    assert not get_names(page)


def test_no_output_is_busy_after_camera_stops(page, photos):
    # The palm is too far away, so no decision comes.
    show_to_camera(page, Image.open(photos["ada"][0]).resize((160, 120)))
    page.tap("#watch")
    page.wait_for_selector("#answer:text-is('Looking…')")
    page.tap("#watch")
    # This task is queued behind any frame that is still being processed.
    assert enroll_photos(page, "", photos["ada"][0]).startswith("Name: ")
    assert not page.locator("[data-state=busy]").count() and page.is_hidden("#hint")


def test_camera_switch_continues_enrollment(page, photos):
    image = Image.open(photos["ada"][0])
    show_to_camera(page, image)
    page.fill("#name", "ada")
    page.tap("#guide")
    page.wait_for_selector("#hint:has-text('1 of 5 frames taken')")
    page.tap("#flip")
    page.wait_for_selector("#preview:not(.mirrored):visible")
    assert page.get_attribute("#enrolment", "data-state") == "busy"
    show_to_camera(page, *(image.rotate(angle, Image.Resampling.BICUBIC) for angle in range(-24, 25, 6)))
    assert read_result(page, "enrolment") == {"name": "ada", "scans": 5} and page.is_hidden("#preview")
    assert "This is ada" in identify_photo(page, photos["ada"][1])
    assert "Not recognised" in identify_photo(page, photos["bob"][1])


def test_camera_rejects_two_hands_at_enrollment_and_accepts_enrolled_palm(page, photos):
    show_to_camera(page, join_images(photos["bob"][2], photos["ada"][2]))
    page.fill("#name", "bob")
    page.tap("#guide")
    page.wait_for_selector("#enrolment[data-code=multiple_hands]")
    enroll_photos(page, "ada", photos["ada"][0])
    page.tap("#watch")
    page.wait_for_selector("#answer[data-result*=threshold]")
    assert read_result(page, "answer")["name"] == "ada"


def test_photograph_answer_is_on_screen_when_camera_was_on(page, photos):
    show_to_camera(page, EMPTY_FRAME.T)
    page.tap("#watch")
    read_status(page, "answer")
    page.evaluate("probe.scrollIntoView()")
    assert identify_photo(page, photos["ada"][0]).startswith("0.jpg: ")
    assert is_on_screen(page, "#answer") and page.is_hidden("#preview")


def test_rejections_identify_photographs_of_same_name(page, photos):
    palm, empty = (
        {"name": "image.jpg", "mimeType": "image/jpeg", "buffer": content}
        for content in (photos["ada"][0].read_bytes(), b"")
    )
    message = "image.jpg (the {} photograph): the file is empty; choose another"
    for first, second, expected in (
        (palm, empty, [message.format("second")]),
        (empty, palm, [message.format("first")]),
        (empty, empty, [message.format("first"), message.format("second")]),
    ):
        page.set_input_files("#first", [])
        page.set_input_files("#second", second)
        page.set_input_files("#first", first)
        assert read_status(page, "comparison") == ". ".join(expected)
    assert enroll_photos(page, "ada", palm, empty).startswith("image.jpg (photograph 2): ")


def test_score_just_under_threshold_is_displayed_as_lower(page):
    route_module(page, "page/decisions.js")
    script = """async (scores) => {
        const { formatScore } = await import("./page/decisions.js");
        return scores.map((score) => formatScore({ score, threshold: 0.1912 }));
    }"""
    assert page.evaluate(script, [0.1, 0.188, 0.1911, 0.194]) == [
        "score 0.10, where 0.19 is a match",
        "score 0.188, where 0.191 is a match",
        "score 0.1911, where 0.1912 is a match",
        "score 0.19, where 0.19 is a match",
    ]


def test_camera_field_has_example_and_accepts_brackets(page):
    fx, fy, cx, cy = SAMPLE_CAMERA.values
    assert "365, 365, 256, 212" in page.inner_text("label:has(#camera) + small")
    page.set_input_files("#frame", SAMPLE_FRAME)
    results = []
    for text in (
        f"{fx} {fy} {cx} {cy}",
        f"({fx}, {fy}, {cx}, {cy})",
        f"[ {fx} {fy} {cx} {cy} ]",
        f"[[{fx}, 0, {cx}], [0, {fy}, {cy}], [0, 0, 1]]",
    ):
        page.fill("#camera", text)
        page.dispatch_event("#camera", "change")
        results.append(read_result(page, "hands"))
    assert results[0] and results == results[:1] * 4


def test_crop_checkbox_is_on_first_screen_and_fields_persist(page):
    assert is_on_screen(page, "#cropped")
    page.fill("#unit", "0.125")
    page.check("#cropped")
    open_page(page)
    assert page.is_checked("#cropped") and page.input_value("#unit") == "0.125"


@pytest.mark.parametrize("response", [{"status": 503}, {"body": "", "content_type": "text/html"}], ids=["503", "html"])
def test_script_failure_is_reported(blank_page, response):
    blank_page.route("**/main.js", lambda route: route.fulfill(**response))
    blank_page.goto("./")
    assert read_status(blank_page, "answer").startswith("The page did not start")


def test_failed_downloads_are_retried_and_subjects_are_then_listed(blank_page, photos):
    page = blank_page
    page.route("**/*.wasm", lambda route: route.abort())
    assert "did not download; check the connection and try again" in read_status(open_page(page), "answer")
    page.unroute_all()
    assert enroll_photos(page, "ada", photos["ada"][0]) == "Done: ada is enrolled."
    assert "a right hand" in read_status(page, "hands") and "a right palm" in read_status(page, "answer")
    for pattern, retry in (
        ("**/litert*.js", lambda: page.tap("#retry")),
        ("**/palm.tflite", lambda: page.set_input_files("#probe", photos["ada"][1])),
    ):
        page.route(pattern, lambda route: route.abort())
        assert "did not download" in read_status(open_page(page), "answer")
        assert "Nobody" not in page.inner_text("body")
        page.unroute_all()
        retry()
        assert "did not download" not in read_status(page, "answer")
        assert get_names(page) == ["ada"] and page.is_hidden("#retry")


def test_page_installs_runs_offline_and_takes_only_whole_updates(chromium, photos, tmp_path):
    site = shutil.copytree(build_page(), tmp_path / "site")
    check_for_update = """async () => {
        const worker = (await (await navigator.serviceWorker.ready).update()).installing;
        await new Promise((resolve) => (worker.onstatechange = resolve));
        return worker.state;
    }"""
    with serve_directory(site) as url, create_page(chromium, url, service_workers="allow") as page:
        open_page(page).wait_for_function("() => navigator.serviceWorker.controller")
        enroll_photos(page, "ada", photos["ada"][0])
        manifest = page.context.new_cdp_session(page).send("Page.getAppManifest")
        (icon,) = json.loads(manifest["data"])["icons"]
        assert not manifest["errors"] and manifest["manifest"]["display"] == "kStandalone"
        assert icon["sizes"] == "{}x{}".format(*Image.open(site / icon["src"]).size)

        site.rename(moved := tmp_path / "unreachable")
        page.context.set_offline(True)
        assert "This is ada" in identify_photo(open_page(page, "./?from=home"), photos["ada"][1])
        assert "a right hand" in read_status(page, "hands")
        page.context.set_offline(False)
        moved.rename(site)

        # A new version is uploaded, its worker first.
        old_style, worker = (site / "style.css").read_bytes(), site / "service_worker.js"
        new_style = old_style + b"h1 { color: red }"
        script = worker.read_text().replace(compute_digest(old_style), compute_digest(new_style))
        write_newer_file(worker, script.replace("${hasRelaxedSimd}", "${hasRelaxedSimd} 2").encode())
        assert page.evaluate(check_for_update) == "redundant" and page.is_hidden("#update")
        write_newer_file(site / "style.css", new_style)
        assert page.evaluate(check_for_update) == "installed"
        assert page.evaluate("async () => (await fetch('style.css')).text()") == old_style.decode()
        with page.expect_navigation():
            page.tap("#update")
        read_status(page, "hands")
        assert page.evaluate("getComputedStyle(document.querySelector('h1')).color") == "rgb(255, 0, 0)"
        assert len(page.evaluate("caches.keys()")) == 1
        assert "This is ada" in identify_photo(page, photos["ada"][1])


def compute_digest(content):
    return base64.b64encode(hashlib.sha256(content).digest()).decode()


def write_newer_file(path, content):
    """Write `content` with a later modification time, since Last-Modified has a resolution of one second."""
    path.write_bytes(content)
    os.utime(path, (time.time() + 10,) * 2)
