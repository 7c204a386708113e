"""The palm model's locators on real photographs: classes, false hands, alignment and corruptions."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image, ImageOps

from benchmarks.common import image_corruptions
from benchmarks.common.perturbations import REAL_SCENES, load_background
from benchmarks.common.timing import print_table
from tfedge import PalmModel
from tfedge.palms.acquisition.cropping import crop_rotated_roi
from tfedge.palms.acquisition.landmarks import PALM_PIXELS, compute_palm_roi
from tfedge.palms.acquisition.locator import find_hand
from tfedge.palms.encoder import encode_images
from tfedge.palms.matching.block_matcher import compute_score_matrix

_RESULTS = ("open palm", "back", "closed", "no hand")
# HaGRID's `no_gesture` is left out, since a resting hand may be any of these.
_HAGRID_GROUPS = {
    "Open palms": ("palm", "stop"),
    "Backs of open hands": ("stop_inverted",),
    "Fists": ("fist", "like", "dislike"),
    "Pointing hands": ("one", "mute", "two_up", "two_up_inverted", "peace", "peace_inverted"),
    "Other folded fingers": ("call", "rock", "ok", "three", "three2"),
    "Thumb across the palm": ("four",),
}
_HANDS11K_DEVELOPMENT_PALMS, _MAX_CORRUPTED_PIXELS, _MIN_MATCH_SCORE = 29, 640, 0.19


def read_images(*directories):
    paths = (path for directory in directories for path in sorted(directory.glob("*.jpg")))
    return [ImageOps.exif_transpose(Image.open(path)).convert("L") for path in paths]


def read_hagrid_images(data, *groups):
    return read_images(*(data / "hagrid" / gesture for group in groups for gesture in _HAGRID_GROUPS[group]))


def read_palm_sets(data, development):
    """Return each data set's images, as one list for each palm."""
    hands11k = sorted((data / "hands11k" / "palms").iterdir())
    directories = {
        "Senz3D": sorted((data / "senz3d" / "palms").iterdir()),
        "Phone and webcam": sorted((data / "phone-palms").iterdir()),
        "11k Hands, development": hands11k[:_HANDS11K_DEVELOPMENT_PALMS],
    }
    if not development:
        directories["11k Hands, test"] = hands11k[_HANDS11K_DEVELOPMENT_PALMS:]
    return {name: list(map(read_images, palms)) for name, palms in directories.items()}


def classify_hand(hand):
    if hand is None:
        return "no hand"
    if hand.get_probability("right", "left") > 0.5:
        return "open palm"
    return max(("back", "closed"), key=hand.get_probability)


def crop_beside_hands(run, images):
    """Return the wider strip beside the hand of each of `images`, which shows the subject's face, torso or room."""
    strips = []
    for image in images:
        if hand := find_hand(run, image):
            x, radius = hand.roi.center.real, abs(hand.roi.half_axis)
            left, right = (0, x - radius) if x > image.width / 2 else (x + radius, image.width)
            if right - left > image.width / 4:
                strips.append(image.crop((round(left), 0, round(right), image.height)))
    return strips


def report_classes(run, data, palm_sets):
    groups = {f"HaGRID: {name.lower()}": read_hagrid_images(data, name) for name in _HAGRID_GROUPS}
    portraits = [image for images in palm_sets["Senz3D"] for image in images[::2]]
    portraits += read_hagrid_images(data, "Open palms", "Backs of open hands", "Thumb across the palm")
    groups["Faces, torsos and rooms beside a hand"] = crop_beside_hands(run, portraits)
    groups["Scenes without a hand"] = [load_background(i, (640, 480)).convert("L") for i in range(len(REAL_SCENES))]
    rows = []
    for name, images in groups.items():
        counts = Counter(classify_hand(find_hand(run, image)) for image in [*images, *map(ImageOps.mirror, images)])
        rows.append([name, counts.total(), *(counts[result] for result in _RESULTS)])
    print_table(["Each image and its mirror image", "images", *_RESULTS], rows)


def report_alignment(run, palm_sets):
    """Report genuine scores between single images, which measure how repeatable the landmarks are.

    Each ROI is encoded as located, whatever its class and quality. An image without a hand scores 0.
    """
    rows = []
    for name, palms in palm_sets.items():
        scores, is_open = [], []
        for images in palms:
            hands = [find_hand(run, image) for image in images]
            is_open += [classify_hand(hand) == "open palm" for hand in hands]
            crops = [
                crop_rotated_roi(image, compute_palm_roi(hand.landmarks), PALM_PIXELS)
                for image, hand in zip(images, hands, strict=True)
                if hand
            ]
            matrix = np.zeros((len(images), len(images)))
            if crops:
                feature_maps = encode_images(run, np.array([run("prepare", pixels=crop)["image"] for crop in crops]))
                matrix[: len(crops), : len(crops)] = compute_score_matrix(feature_maps, feature_maps)
            scores += matrix[~np.eye(len(images), dtype=bool)].tolist()
        match_rate = np.mean(np.array(scores) >= _MIN_MATCH_SCORE)
        rows.append([name, f"{sum(is_open)} of {len(is_open)}", float(np.mean(scores)), f"{match_rate:.1%}"])
    print_table(["Set", "found as open palms", "mean genuine score", f"pairs at {_MIN_MATCH_SCORE} or more"], rows)


def locate_corrupted_palms(run, images, corrupt=None, strength=None):
    """Return the palm ROI in each of `images` after corruption, or None unless an open palm is found."""
    rng, rois = np.random.default_rng(0), []
    for image in images:
        pixels = corrupt(rng, np.asarray(image, np.float32), strength) if corrupt else np.asarray(image)
        hand = find_hand(run, Image.fromarray(np.rint(pixels).clip(0, 255).astype(np.uint8)))
        rois.append(compute_palm_roi(hand.landmarks) if classify_hand(hand) == "open palm" else None)
    return rois


def report_corruptions(run, data, palm_sets, severities):
    positives = read_hagrid_images(data, "Open palms")
    for palms in palm_sets.values():
        images = [image for images in palms for image in images]
        positives += images[:: max(len(images) // 15, 1)]
    positives = [ImageOps.contain(image, (min(max(image.size), _MAX_CORRUPTED_PIXELS),) * 2) for image in positives]
    negatives = (
        read_hagrid_images(data, "Backs of open hands") + read_hagrid_images(data, "Fists", "Pointing hands")[::3]
    )
    clean_rois = locate_corrupted_palms(run, positives)

    def score_corruption(*corruption):
        rois = locate_corrupted_palms(run, positives, *corruption)
        shifts = [clean.distance_to(roi) / 2 for clean, roi in zip(clean_rois, rois, strict=True) if clean and roi]
        false_count = sum(map(bool, locate_corrupted_palms(run, negatives, *corruption)))
        return f"{np.mean(list(map(bool, rois))):.1%}", f"{np.median(shifts):.1%}" if shifts else None, false_count

    print(f"{len(positives)} open palms, and {len(negatives)} backs, fists and pointing hands.\n")
    header = ["severity", "strength", "found as open palms", "median ROI shift, of its edge", "false open palms"]
    clean_row = ["none", None, None, *score_corruption()]
    groups = {
        "Common camera effects": image_corruptions.COMMON,
        "Never simulated": image_corruptions.NEVER_SIMULATED,
    }
    for title, corruptions in groups.items():
        rows = [
            [name, severity, str(strengths[severity - 1]), *score_corruption(corrupt, strengths[severity - 1])]
            for name, (corrupt, strengths) in corruptions.items()
            for severity in severities
        ]
        print_table([title, *header], [clean_row, *rows])


def main(
    data: Annotated[Path, typer.Argument(help="Holds hagrid/, senz3d/, phone-palms/ and hands11k/.")],
    model: Annotated[str, typer.Argument(help="A .tflite file.")] = "shipped",
    development: Annotated[bool, typer.Option(help="Exclude the test set. Use this while tuning.")] = False,
    severity: Annotated[list[int] | None, typer.Option(help="1, 2 or 3. Default: all.")] = None,
):
    run, palm_sets = PalmModel(model).run, read_palm_sets(data, development)
    report_classes(run, data, palm_sets)
    report_alignment(run, palm_sets)
    report_corruptions(run, data, palm_sets, severity or (1, 2, 3))


if __name__ == "__main__":
    typer.run(main)
