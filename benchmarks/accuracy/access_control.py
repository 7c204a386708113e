"""Access control on videos synthesized from real images, and depth PAD on simulated print attacks and real depth.

The images are real. Their motion, noise and depth are simulated.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import chain, zip_longest
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image
from scipy.ndimage import binary_fill_holes, distance_transform_edt

from benchmarks.common import browser, hand_datasets
from benchmarks.common.print_attacks import present_simulated_subjects
from benchmarks.common.recording_writers import write_video
from benchmarks.common.timing import print_table
from tfedge import AcquisitionError, Frame, HandTracker, PalmRecognizer, read_depth
from tfedge.access_control.presentation import process_presentations
from tfedge.hands.skeleton import MCP_JOINTS, WRIST
from tfedge.palms.acquisition.landmarks import HandDetection
from tfedge.palms.enrollment.directory_dataset import find_palm_files
from tfedge.palms.pad.depth_pad import DepthPad
from tfhand.simulation.sensors.depth_sensor import apply_sensor_noise, sample_base_sensor
from tfpalm.simulation.presentations import CAMERA, PRINT_ATTACK_TYPES, sample_print_surface

# The hand's offset in each frame, in image heights. It enters over 5 frames, is held for 1.5 s, and leaves. 1 s of
# background follows.
VERTICAL_OFFSETS = [0.8, 0.55, 0.35, 0.18, 0.06, *[0] * 45, 0.06, 0.18, 0.35, 0.55, 0.8, *[9] * 30]
# The images have a horizontal field of view of about 300 mm.
DISTANCE_MM = 300 / 640 * CAMERA.fx


class Scenario:
    """A gallery with every other palm enrolled from its first image.

    Attributes:
        presentations: (expected name, image) for all remaining images. The name is None for an impostor.
    """

    def __init__(self, data, directory, use_development_set, model):
        palms = list(find_palm_files(data / "hands11k" / "palms").values())
        palms = palms[:29] if use_development_set else palms[29:]
        self.data, self.directory, self.recognizer = data, directory, PalmRecognizer(model, directory / "g.db")
        self.enrolled = {str(index): files[0] for index, files in enumerate(palms[::2])}
        for name, file in self.enrolled.items():
            self.recognizer.enroll(name, file)
        genuine_samples = [(str(index), file) for index, files in enumerate(palms[::2]) for file in files[1:]]
        impostor_samples = [(None, file) for files in palms[1::2] for file in files]
        # At most two impostor presentations are consecutive, since five would trigger the failure backoff.
        interleaved = chain(*zip_longest(impostor_samples[::2], impostor_samples[1::2], genuine_samples))
        self.presentations = [(name, Image.open(file).resize((640, 480))) for name, file in filter(None, interleaved)]

    def generate_frames(self):
        rng = np.random.default_rng(0)
        for image in (image.convert("L") for _, image in self.presentations):
            jitter = np.cumsum(rng.normal(0, (0.3, 1, 1), (len(VERTICAL_OFFSETS), 3)), axis=0) + rng.normal(
                0, (8, 15, 5)
            )
            for (angle, x, y), offset in zip(jitter, VERTICAL_OFFSETS, strict=True):
                # The fingers point down, so the hand enters from the top.
                transformed = image.rotate(
                    angle, Image.Resampling.BILINEAR, translate=(x, y - 480 * offset), fillcolor=250
                )
                yield (0.9 * np.asarray(transformed) + rng.normal(0, 1.5, (480, 640))).clip(0, 255).astype(np.uint8)

    def format_correct_counts(self, names_by_presentation):
        """Format the genuine and impostor counts of presentations with exactly one decision, the expected one."""
        counts = Counter()
        for (name, _), names in zip(self.presentations, names_by_presentation, strict=True):
            counts[name is None, names == [name]] += 1
        return [
            f"{counts[is_impostor, True]} of {counts[is_impostor, True] + counts[is_impostor, False]}"
            for is_impostor in (False, True)
        ]


def report_command(scenario):
    video = write_video(scenario.directory / "presentations.mp4", scenario.generate_frames())
    executable = Path(sys.executable).with_name("tfpalm")
    argv = executable, "identify", "--watch", video, "--allow-2d", "--gallery", scenario.recognizer.gallery.path
    start = time.perf_counter()
    lines = [json.loads(line) for line in subprocess.check_output(argv, text=True).splitlines()]
    ms = 1000 * (time.perf_counter() - start) / len(VERTICAL_OFFSETS) / len(scenario.presentations)
    names_by_presentation = [[] for _ in scenario.presentations]
    for line in lines:
        names_by_presentation[int(line["scan"].split("#")[1]) // len(VERTICAL_OFFSETS)].append(
            line.get("error", line["name"])
        )
    row = ["tfpalm", *scenario.format_correct_counts(names_by_presentation), f"{ms:.1f}"]
    print_table(["One correct decision", "genuine", "impostor", "ms per frame"], [row])


def report_web_page(scenario):
    with browser.launch_browser(
        *browser.create_fake_camera(scenario.directory / "presentations.mjpeg", scenario.generate_frames())
    ) as tab:
        browser.open_page(tab)
        for name, file in scenario.enrolled.items():
            browser.enroll_photos(tab, name, file)
        decisions = browser.collect_camera_decisions(tab, len(scenario.presentations) * len(VERTICAL_OFFSETS) / 30)
        large_paths = [scenario.directory / f"{index}.jpg" for index in range(2)]
        for path, file in zip(large_paths, scenario.enrolled.values(), strict=False):
            Image.open(file).resize((4000, 3000)).save(path)
        tab.click("#watch")
        tab.set_input_files("#first", large_paths[0])
        start = time.perf_counter()
        tab.set_input_files("#second", large_paths[1])
        browser.read_result(tab, "comparison")
        seconds = time.perf_counter() - start
    names_by_presentation = [
        [name for time_s, name in decisions if time_s * 30 // len(VERTICAL_OFFSETS) == i]
        for i in range(len(scenario.presentations))
    ]
    row = ["the page", *scenario.format_correct_counts(names_by_presentation), f"{seconds:.1f} s"]
    print_table(["One correct decision", "genuine", "impostor", "two 12-megapixel images"], [row])


def report_decision_latency(scenario):
    """Report the decision latency: the frames until the decision at 30 fps, plus the last frame's processing time."""
    current_frame, delays = {}, {"genuine": [], "impostor": []}

    def generate_timed_frames():
        for index, image in enumerate(scenario.generate_frames()):
            current_frame.update(index=index, start=time.perf_counter())
            yield Frame(image=image)

    for event in process_presentations(scenario.recognizer, generate_timed_frames()):
        seconds = current_frame["index"] % len(VERTICAL_OFFSETS) / 30 + time.perf_counter() - current_frame["start"]
        delays["genuine" if event["match"] else "impostor"].append(seconds)
    rows = [[label, f"{np.median(values):.2f}", f"{max(values):.2f}"] for label, values in delays.items()]
    print_table(["Seconds from the first fingertip in view to the decision", "median", "maximum"], rows)


def report_print_attacks(scenario):
    rng, accepted = (
        np.random.default_rng(0),
        {presentation_type: [] for presentation_type in ("hand", *PRINT_ATTACK_TYPES)},
    )
    rows, columns = np.indices((480, 640))
    coordinates_mm = (columns - 320 + 1j * (rows - 240)) * DISTANCE_MM / CAMERA.fx
    for name, pil_image in [presentation for presentation in scenario.presentations if presentation[0]] * 3:
        image = np.asarray(pil_image)
        # Skin has a higher red-blue difference than the white background and its shadows.
        silhouette = binary_fill_holes(image[..., 0] > image[..., 2] + 15.0)
        for presentation_type, results in accepted.items():
            if presentation_type == "hand":
                # Inflate the silhouette by its distance transform.
                inward_mm = distance_transform_edt(silhouette) * DISTANCE_MM / CAMERA.fx
                heights = sample_print_surface(rng, coordinates_mm, bent=False) - 3 * np.sqrt(inward_mm)
            else:
                heights = sample_print_surface(rng, coordinates_mm, bent="bent" in presentation_type)
            clean = np.where(silhouette | ("sheet" in presentation_type), DISTANCE_MM + heights, 1200).astype(
                np.float32
            )
            sensor = sample_base_sensor(rng, DISTANCE_MM, CAMERA.fx)
            frames = [Frame(apply_sensor_noise(rng, clean, sensor), image, CAMERA) for _ in range(6)]
            results.append([event["name"] for event in process_presentations(scenario.recognizer, frames)] == [name])
    print_table(["With simulated depth", "accepted"], [[k, f"{sum(v)} of {len(v)}"] for k, v in accepted.items()])


def report_simulated_prints(scenario):
    recognizer = PalmRecognizer(scenario.recognizer.model.file.path, scenario.directory / "simulated.db")
    rows = [[kind, f"{sum(v)} of {len(v)}"] for kind, v in present_simulated_subjects(recognizer, 50).items()]
    print_table(["50 simulated subjects", "accepted"], rows)


def report_real_depth(scenario):
    """Report the PAD pass rate on real depth. The recordings have no images, so tracked joints replace the image
    landmarks.
    """
    sequences = ["P1", "P3", "P4", "P5", "P6"]
    clips = [(clip.name, clip.camera, clip.frames) for clip in hand_datasets.load_cvar(scenario.data, sequences)]
    for name, (camera, unit_mm) in hand_datasets.UNLABELED_CLIPS.items():
        clips.append(
            (name, camera, [read_depth(path, unit_mm) for path in sorted((scenario.data / name).glob("*.png"))])
        )
    depth_pad, rows = DepthPad(), []
    for name, camera, frames in clips:
        tracker, outcomes = HandTracker(camera), Counter()
        for depth, hand in [(frame, hand) for frame in frames for hand in tracker(frame)]:
            if hand.gesture == "open_palm" and -hand.normal @ hand.center > 0.75 * np.linalg.norm(hand.center):
                coordinates = hand.pixels @ (1, 1j)
                bases = 0.7 * coordinates[MCP_JOINTS] + 0.3 * coordinates[np.add(MCP_JOINTS, 1)]
                detection = HandDetection(
                    np.array([coordinates[WRIST], *bases, *coordinates[np.add(MCP_JOINTS, 3)]]), np.ones(5)
                )
                outcomes["all"] += 1
                with suppress(AcquisitionError):
                    depth_pad(detection, hand.side, depth, camera)
                    outcomes["passed"] += 1
        rows.append([name, f"{outcomes['passed']} of {outcomes['all']}"])
    print_table(["Real depth of open palms that face the camera", "pass the check"], rows)


SECTIONS = {
    "command": report_command,
    "page": report_web_page,
    "delay": report_decision_latency,
    "prints": report_print_attacks,
    "simulated_prints": report_simulated_prints,
    "real_depth": report_real_depth,
}


def main(
    data: Annotated[Path, typer.Argument(help="The research data directory.")],
    sections: Annotated[list[str] | None, typer.Argument(help=f"Default: all of {', '.join(SECTIONS)}.")] = None,
    study: Annotated[bool, typer.Option(help="Use the development set instead of the test set.")] = False,
    model: Annotated[
        str, typer.Option(help="A .tflite or .onnx file. The page has only the bundled model.")
    ] = "shipped",
):
    with tempfile.TemporaryDirectory() as directory:
        scenario = Scenario(data, Path(directory), study, model)
        for name in sections or SECTIONS:
            SECTIONS[name](scenario)


if __name__ == "__main__":
    typer.run(main)
