"""Palm recognition on real images of rooms, and on real hands in simulated webcam video, with the failing stage."""

import contextlib
from collections import Counter
from itertools import combinations, islice
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image

from benchmarks.accuracy.palm_recognition import format_count, open_recognizer
from benchmarks.common import webcam_video
from benchmarks.common.timing import print_table
from tfedge import Frame, InputError, PalmModel
from tfedge.access_control.presentation import process_presentations
from tfedge.palms.acquisition.locator import find_hand

OPEN_GESTURES = ("palm", "stop")
# Fists, pointing hands and backs. In the other gestures at least three fingers are extended, and the palm shows.
UNENROLLABLE_GESTURES = (
    *("fist", "like", "dislike", "call", "one", "mute", "rock", "peace", "two_up"),
    *("stop_inverted", "peace_inverted", "two_up_inverted"),
)
ENROLLMENT_POOL_SIZE, MAX_ENROLLMENT_SAMPLES, PRESENTATION_FRAMES, VIDEO_FRAMES = 10, 5, 4, 10
VIDEO_ENROLLMENT_FRAMES, DEVELOPMENT_PALM_COUNT = 2, 29
STAGES = {
    "not_enrolled": "enrollment",
    None: "detection",
    "no_hand": "detection",
    "hand_closed": "class",
    "back_of_hand": "class",
    "no_match": "matching",
}


def load_images(directory):
    return [np.asarray(Image.open(path).convert("L")) for path in sorted(directory.iterdir())]


def can_enroll(model, image):
    with contextlib.suppress(InputError):
        return bool(model.encode_only_hand(image))
    return False


def identify_hands(recognizer, hands):
    """Return the name that `identify` accepts among the `hands` of an image, or None, and the reason code."""
    try:
        decision = recognizer.compare_hands(iter(hands)).decision
    except InputError as error:
        return None, error.code
    return decision.name, decision.code


def identify_presentation(recognizer, images):
    """Return the name and the code of the first match in `images`, or else of the first event, or None for both."""
    frames = (Frame(image=image, time_s=webcam_video.FRAME_INTERVAL_S * index) for index, image in enumerate(images))
    codes = []
    for event in process_presentations(recognizer, frames):
        if event["match"]:
            return event["name"], None
        codes.append(event["code"])
    return None, next(iter(codes), None)


def summarize_outcomes(outcomes):
    """Return the cells of genuine acceptances, wrong names and failing stages, for (expected, name, code) triples."""
    failures = Counter(STAGES.get(code, f"quality ({code})") for _, name, code in outcomes if name is None)
    return [
        format_count([name == expected for expected, name, _ in outcomes]),
        sum(name not in (None, expected) for expected, name, _ in outcomes),
        ", ".join(f"{stage} {count}" for stage, count in failures.most_common()),
    ]


def report_hagrid(data, model_path, use_development_set):
    model, rows = PalmModel(model_path), []
    for directory in sorted(path for path in (data / "hagrid").iterdir() if path.is_dir()):
        images = load_images(directory)
        hands = [find_hand(model.run, Image.fromarray(image)) for image in images]
        is_open = [bool(hand and hand.get_probability("right", "left") > 0.5) for hand in hands]
        # The palms of most of these images are too small to enroll, which would hide a wrong class.
        enlarged = [np.asarray(Image.fromarray(image).resize((672, 672), Image.Resampling.BICUBIC)) for image in images]
        enrolled = [[can_enroll(model, image) for image in group] for group in (images, enlarged)]
        rows.append((directory.name, is_open, *enrolled))
    groups = {"open palms": OPEN_GESTURES, "fists, pointing hands and backs": UNENROLLABLE_GESTURES}
    groups |= {name: (name,) for name, *_ in rows if name not in (*OPEN_GESTURES, *UNENROLLABLE_GESTURES)}
    table = [
        [title, *(format_count([x for row in rows if row[0] in names for x in row[column]]) for column in (1, 2, 3))]
        for title, names in groups.items()
    ]
    print_table(
        ["HaGRID (development data)", "found as an open palm", "can enrol", "can enrol at twice the size"], table
    )


def report_real_sets(data, model_path, use_development_set):
    """Enroll each subject alone, so that every other subject of both sets is an impostor without a cohort."""
    subjects = {
        (set_name, directory.name): load_images(directory)
        for set_name in ("senz3d/palms", "phone-palms")
        for directory in sorted((data / set_name).iterdir())
        if directory.is_dir()
    }
    outcomes, impostors, enrolled, model = {}, {}, {}, PalmModel(model_path)
    hands = {
        (name, kind): [list(model.encode_hands(image[:, ::step])) for image in images[ENROLLMENT_POOL_SIZE:]]
        for (_, name), images in subjects.items()
        for kind, step in (("single images", 1), ("mirrored", -1))
    }
    for (set_name, name), images in subjects.items():
        with open_recognizer(model_path) as recognizer:
            usable = (image for image in images[:ENROLLMENT_POOL_SIZE] if can_enroll(model, image))
            with contextlib.suppress(InputError):
                recognizer.enroll(name, islice(usable, MAX_ENROLLMENT_SAMPLES))
            enrolled.setdefault(set_name, []).append(bool(recognizer.list_names()))
            for (_, probe_name), probe_images in subjects.items():
                is_genuine = probe_name == name
                probes = probe_images[ENROLLMENT_POOL_SIZE:]
                starts = range(0, len(probes) - PRESENTATION_FRAMES + 1, 1 if is_genuine else 2 * PRESENTATION_FRAMES)
                results = {
                    kind: [identify_hands(recognizer, samples) for samples in hands[probe_name, kind]]
                    for kind in ("single images", "mirrored")
                }
                results["four frames"] = [
                    identify_presentation(recognizer, probes[start : start + PRESENTATION_FRAMES]) for start in starts
                ]
                for kind, values in results.items():
                    (outcomes if is_genuine else impostors).setdefault((set_name, kind), []).extend(
                        (name, *value) if is_genuine else value[0] is not None for value in values
                    )
    rows = []
    for (set_name, kind), values in outcomes.items():
        accepted, _, stages = summarize_outcomes(values)
        impostor_count = format_count(impostors[set_name, kind])
        rows.append([f"{set_name}, {kind}", format_count(enrolled[set_name]), accepted, impostor_count, stages])
    print_table(["Real images (development data)", "enrolled", "genuine", "impostors", "failing stage"], rows)


def list_palm_files(data, use_development_set):
    directories = sorted((data / "hands11k" / "palms").iterdir())
    split = directories[:DEVELOPMENT_PALM_COUNT] if use_development_set else directories[DEVELOPMENT_PALM_COUNT:]
    return {directory.name: sorted(directory.iterdir()) for directory in split}


def report_video(data, model_path, use_development_set):
    """Present each image but a palm's first, which is enrolled, to a gallery with its palm and to one without."""
    files, rng = list_palm_files(data, use_development_set), np.random.default_rng(0)
    sprites = {name: list(map(webcam_video.load_hand_sprite, paths)) for name, paths in files.items()}

    def render_frames(sprite, condition, frame_count=VIDEO_FRAMES):
        background = webcam_video.sample_background(data, condition.background, rng)
        return webcam_video.generate_presentation(sprite, background, condition, rng, frame_count)

    with open_recognizer(model_path) as even, open_recognizer(model_path) as odd:
        # A subject's two palms are adjacent, so each is an impostor in the gallery of the other.
        galleries = {name: (even, odd)[:: -1 if index % 2 else 1] for index, name in enumerate(sprites)}
        for name, (sprite, *_) in sprites.items():
            try:
                galleries[name][0].enroll(
                    name, render_frames(sprite, webcam_video.Condition(), VIDEO_ENROLLMENT_FRAMES)
                )
            except InputError as error:
                print(f"{name} could not enroll: {error}\n")
        enrolled_count, rows = len(even.list_names() + odd.list_names()), []
        for title, condition in webcam_video.CONDITIONS.items():
            outcomes, impostors = [], []
            for name, (own_gallery, other_gallery) in galleries.items():
                for index, sprite in enumerate(sprites[name][1:]):
                    images = render_frames(sprite, condition)
                    # An impostor takes several times as long, so only a palm's first presentation is one too.
                    if index == 0:
                        images = list(images)
                        impostors.append(identify_presentation(other_gallery, images)[0] is not None)
                    accepted_name, code = identify_presentation(own_gallery, images)
                    outcomes.append((name, accepted_name, code if name in own_gallery.list_names() else "not_enrolled"))
            accepted, wrong_count, stages = summarize_outcomes(outcomes)
            rows.append([title, accepted, wrong_count, format_count(impostors), stages])
        faces = [
            identify_presentation(even, render_frames(None, webcam_video.CONDITIONS["face"], 5)) for _ in range(20)
        ]
    rows.append(
        ["a face and no hand", "", "", "", f"{format_count([face != (None, None) for face in faces])} get a line"]
    )
    title = f"Simulated video, {enrolled_count} of {len(sprites)} palms enrolled"
    print_table([title, "genuine", "wrong names", "impostors", "failing stage"], rows)


def report_pairs(data, model_path, use_development_set):
    """Verify each pair of a palm's images in both orders, and each subject's other palm, as it is and mirrored."""
    files, accepted = list_palm_files(data, use_development_set), {}
    with open_recognizer(model_path) as recognizer:
        hands = {path: list(recognizer.model.encode_hands(path)) for paths in files.values() for path in paths}
        for path in hands:
            with contextlib.suppress(InputError):
                recognizer.enroll("enrollee", path, replace=True)
                for other in hands:
                    if other != path and other.parent.name.split("_")[0] == path.parent.name.split("_")[0]:
                        accepted[path, other] = identify_hands(recognizer, hands[other])[0] is not None
    other_palm = [value for (path, other), value in accepted.items() if path.parent != other.parent]
    pairs = [
        [accepted.get(pair), accepted.get(pair[::-1])] for paths in files.values() for pair in combinations(paths, 2)
    ]
    row = [
        format_count([all(pair) for pair in pairs]),
        sum(set(pair) == {True, False} for pair in pairs),
        sum(None in pair for pair in pairs),
        format_count(other_palm),
    ]
    columns = ["match in both orders", "match in one order", "have an image that cannot enrol", "other palm accepted"]
    print_table(["Pairs of 11k Hands", *columns], [["", *row]])


SECTIONS = {"hagrid": report_hagrid, "real": report_real_sets, "video": report_video, "pairs": report_pairs}


def main(
    data: Annotated[Path, typer.Argument(help="The directory of the research data.")],
    sections: Annotated[list[str] | None, typer.Argument(help=f"Default: all of {', '.join(SECTIONS)}.")] = None,
    model: str = "shipped",
    study: Annotated[bool, typer.Option(help="Use the development half of 11k Hands.")] = False,
):
    for name in sections or SECTIONS:
        SECTIONS[name](data, model, study)


if __name__ == "__main__":
    typer.run(main)
