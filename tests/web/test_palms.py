"""Palm recognition on the page, and its parity with Python on the same inputs."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from browser import (
    WEB,
    build_page,
    create_fake_camera,
    encode_image,
    enroll_photos,
    identify_photo,
    open_page,
    read_result,
    read_status,
    route_module,
)
from helpers import ENROLLED_SUBJECTS, FORMAT1_PALM_MODEL, PRESENTED_SUBJECTS, get_photo_path
from tfedge import PalmModel, PalmRecognizer, get_prompt
from tfedge.palms.sample_data import load_sample_image
from tfedge.runtime.tflite_file import with_metadata
from tfedge.runtime.tflite_merge import merge_signatures
from tfpalm.simulation.hand_images import create_subject
from tfpalm.simulation.presentations import generate_video_frames

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]


def compare_photos(page, first, second):
    page.set_input_files("#first", [])
    page.set_input_files("#second", second)
    page.set_input_files("#first", first)
    return read_status(page, "comparison")


def test_enrollment_persists_across_reload_until_removal(page, palm_photo_directory):
    def enroll_samples(name, *samples):
        return enroll_photos(page, name, *(get_photo_path(palm_photo_directory, *sample) for sample in samples))

    assert enroll_samples("ada", (0, 0), (0, 1)) == "Done: ada is enrolled."
    assert enroll_samples("both", (2, 0), (3, 0)) == "Done: both is enrolled."
    assert enroll_samples("ada", (4, 0)).startswith("Name: ada is already enrolled")
    assert enroll_samples("eve", (0, 2)).startswith("2.jpg: this palm is already enrolled as ada")
    assert enroll_samples("eve", (4, 0), (6, 1)).startswith("1.jpg: this is not the palm in 0.jpg")
    open_page(page)
    for subject, expected_text in ((0, "This is ada"), (2, "This is both"), (3, "This is both"), (4, "Not recognised")):
        assert expected_text in identify_photo(page, get_photo_path(palm_photo_directory, subject, 2))
    page.once("dialog", lambda dialog: dialog.accept())
    page.click("[aria-label='Remove ada']")
    assert read_status(page, "enrolment") == "ada has been removed."
    assert "Not recognised" in identify_photo(open_page(page), get_photo_path(palm_photo_directory, 0, 2))
    assert page.locator("#people span").all_inner_texts() == ["both"]


# Each runtime rounds int8 differently. That shifts the palm ROI by a fraction of a pixel, which changes the genuine
# score. test_decisions.py checks the page's logic without that error.
@pytest.mark.parametrize(
    ("cropped", "max_mean_error", "max_error"), [(True, 0.01, 0.02), (False, 0.06, 0.12)], ids=["crops", "whole"]
)
def test_decisions_match_python(
    page, palm_photo_directory, palm_crop_directory, tmp_path, cropped, max_mean_error, max_error
):
    def get_sample_path(subject, index):
        if cropped:
            return palm_crop_directory / f"p{subject:02d}" / f"{index}.png"
        return get_photo_path(palm_photo_directory, subject, index)

    recognizer = PalmRecognizer("shipped", tmp_path / "g.db", cropped=cropped)
    page.set_checked("#cropped", cropped)
    for subject in range(8):
        sample_paths = [get_sample_path(subject, index) for index in range(1 + subject % 2)]
        recognizer.enroll(str(subject), sample_paths)
        enroll_photos(page, str(subject), *sample_paths)
    score_errors = []
    for subject in range(12):
        identify_photo(page, get_sample_path(subject, 2))
        actual, expected = read_result(page, "answer"), recognizer.identify(get_sample_path(subject, 2))
        assert actual["name"] == expected.name == (str(subject) if subject < 8 else None)
        # A rejection has the threshold of its best impostor, and two of those may be nearly tied.
        assert not expected.match or actual["threshold"] == pytest.approx(expected.threshold, abs=0.02)
        score_errors.append(abs(actual["score"] - expected.score))
    genuine_errors, impostor_errors = score_errors[:8], score_errors[8:]
    assert np.mean(genuine_errors) < max_mean_error and max(genuine_errors) < max_error and max(impostor_errors) < 0.04


def test_thresholds_match_python():
    build_page()
    model, counts, cohort_scores = PalmModel(), [1, 40, 10**6], [0.02, 0.15, 0.08, 0.11, 0.2, 0.05]
    calibration = model.metadata.get_calibration("photo")
    script = """
        import { readFileSync } from "node:fs";
        import { applyCohortNormalization, getCalibration, getThreshold } from "./palms/thresholds.js";
        const [metadata, counts, cohortScores] = JSON.parse(readFileSync(0));
        const calibration = getCalibration(metadata);
        const normalized = applyCohortNormalization(calibration, metadata.pipeline.matching, cohortScores, 0.2);
        console.log(JSON.stringify([...counts.map((count) => getThreshold(calibration, count)), normalized]));
    """
    request = json.dumps([model.file.fields, counts, cohort_scores])
    response = subprocess.check_output(["node", "--input-type=module", "-e", script], input=request, text=True, cwd=WEB)
    normalized_threshold = calibration.apply_cohort_normalization(np.array(cohort_scores), 0.2)
    expected = [*(calibration.get_threshold(count)[0] for count in counts), normalized_threshold]
    assert json.loads(response) == pytest.approx(expected, abs=1e-6) and normalized_threshold > 0.2


def test_image_decoding_matches_python(page):
    route_module(page, "page/files.js")
    pixels = page.evaluate("""async () => {
        const { downloadFile, readImage } = await import("./page/files.js");
        return (await readImage(await downloadFile("sample.jpg"), Infinity)).values.join();
    }""")
    assert np.abs(np.array(pixels.split(","), int) - np.asarray(load_sample_image()).ravel()).max() <= 1


def test_rejection_shows_prompt_and_reason_code(page, tmp_path):
    Image.new("L", (640, 480), 120).save(path := tmp_path / "empty.png")
    assert identify_photo(page, path) == f"empty.png: {get_prompt('no_hand')}, or tick the box for crops"
    assert page.get_attribute("#answer", "data-code") == "no_hand"


def test_gallery_of_released_page_opens(page, palm_photo_directory):
    """released_gallery.npz has the IndexedDB record that the page at 2e6a1e7 stored for format2/ada.jpg."""
    stored = np.load(Path(__file__).with_name("released_gallery.npz"))
    script = """async ([record, values]) => {
        const request = indexedDB.open("tfhand", 1);
        await new Promise((resolve) => (request.onsuccess = resolve));
        record.template.values = Float32Array.from(values);
        request.result.transaction("palms", "readwrite").objectStore("palms").add(record);
        request.result.close();
        new BroadcastChannel("tfhand-gallery").postMessage("changed");
    }"""
    page.evaluate(script, [json.loads(stored["record"].item()), stored["values"].tolist()])
    page.wait_for_selector("#people span:text-is('ada')")
    identify_photo(page, FORMAT1_PALM_MODEL.parents[1] / "format2" / "ada.jpg")
    decision = read_result(page, "answer")
    assert decision["name"] == "ada" and decision["score"] > 2 * decision["threshold"]
    assert "Not recognised" in identify_photo(page, get_photo_path(palm_photo_directory, 9, 0))


def test_comparison_handles_12_megapixel_images_and_shows_busy_state(page, palm_photo_directory, tmp_path):
    for name, subject, index in (("a", 0, 0), ("b", 0, 1), ("c", 2, 0)):
        image = Image.open(get_photo_path(palm_photo_directory, subject, index))
        image.resize((4000, 3000)).save(tmp_path / f"{name}.jpg")
    page.evaluate("""new MutationObserver(() => (window.states ??= []).push(comparison.dataset.state))
        .observe(comparison, {attributeFilter: ["data-state"]})""")
    assert compare_photos(page, tmp_path / "a.jpg", tmp_path / "b.jpg").startswith("The same palm")
    assert page.evaluate("states")[-2:] == ["busy", "good"]
    assert compare_photos(page, tmp_path / "a.jpg", tmp_path / "c.jpg").startswith("Different palms")


def test_custom_embedding_model_loads_and_scan_model_is_rejected(blank_page, photo_model, palm_crop_directory):
    page = open_page(blank_page)
    page.set_input_files("#model", FORMAT1_PALM_MODEL)
    assert read_status(page, "model-status").startswith("palm.tflite: this model takes 3-D scans")
    first, second = palm_crop_directory / "p00" / "0.png", palm_crop_directory / "p00" / "1.png"
    model = PalmModel(photo_model)
    page.set_input_files("#model", photo_model)
    assert "is now the palm model" in read_status(page, "model-status")
    compare_photos(page, first, second)
    expected = np.vdot(model.encode(first).feature_map, model.encode(second).feature_map)
    assert read_result(page, "comparison")["score"] == pytest.approx(expected, abs=0.01)


def test_earlier_export_uses_bundled_pipeline_and_its_own_gallery(blank_page, palm_photo_directory, tmp_path):
    page, file = open_page(blank_page), PalmModel().file
    fields = {key: value for key, value in file.fields.items() if key not in ("pipeline", "pipelines")}
    content = merge_signatures([(file.content, ["embed"])])
    (path := tmp_path / "earlier.tflite").write_bytes(with_metadata(content, {**fields, "identity": "earlier"}))
    enroll_photos(page, "ada", get_photo_path(palm_photo_directory, 0, 0))
    page.set_input_files("#model", path)
    assert "is now the palm model" in read_status(page, "model-status")
    assert enroll_photos(page, "bob", get_photo_path(palm_photo_directory, 0, 0)) == "Done: bob is enrolled."
    assert "This is bob" in identify_photo(page, get_photo_path(palm_photo_directory, 0, 1))


def test_video_yields_one_correct_decision_per_presentation(launch_page, palm_photo_directory, tmp_path):
    subjects = [create_subject(index, 77) for index in PRESENTED_SUBJECTS]
    images = list(generate_video_frames(np.random.default_rng(0), subjects))[::3]
    page = open_page(launch_page(*create_fake_camera(tmp_path / "empty.mjpeg", images[-1:])))
    for subject in ENROLLED_SUBJECTS:
        paths = [get_photo_path(palm_photo_directory, subject, index) for index in (0, 1)]
        enroll_photos(page, f"staff {subject}", *paths)
    # Each frame that the page reads is replaced by the next of `images`, at 10 fps, so none is dropped under load.
    script = """async (frames) => {
        const decode = (text) => createImageBitmap(new Blob([Uint8Array.from(atob(text), (c) => c.charCodeAt(0))]));
        const [bitmaps, names] = [await Promise.all(frames.map(decode)), []];
        const [{ drawImage }, { requestVideoFrameCallback }] = [CanvasRenderingContext2D.prototype, preview];
        let index = 0;
        preview.requestVideoFrameCallback = (callback) =>
            requestVideoFrameCallback.call(preview, () => callback(100 * (index + 1)));
        new MutationObserver(() => answer.dataset.result && names.push(JSON.parse(answer.dataset.result).name))
            .observe(answer, { attributeFilter: ["data-result"] });
        watch.click();
        return new Promise((resolve) => {
            CanvasRenderingContext2D.prototype.drawImage = function (video, ...box) {
                drawImage.call(this, bitmaps[index++] ?? video, ...box);
                if (index > bitmaps.length) resolve(names);
            };
            setTimeout(resolve, 300_000, "timeout");
        });
    }"""
    names = page.evaluate(script, [encode_image(image, "JPEG", quality=92) for image in images])
    assert names == [f"staff {index}" if index in ENROLLED_SUBJECTS else None for index in PRESENTED_SUBJECTS]
