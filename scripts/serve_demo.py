"""Prepare a site of simulated people and videos for `tfpalm serve`, and print how to use it.

Usage: python scripts/serve_demo.py DIRECTORY. It writes DIRECTORY/site.toml and DIRECTORY/data, unless they exist.
"""

import json
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common.door_videos import generate_swaying_presentation
from benchmarks.common.recording_writers import write_video
from tfedge import AcquisitionError, PalmRecognizer
from tfedge.server.data_directory import DataDirectory
from tfpalm.simulation.hand_images import create_subject, render_hand_image
from tfpalm.simulation.presentations import generate_video_frames

SEED, FPS = 77, 15
STAFF = {
    "Ada Okafor": {"permissions": {"badge": "1001"}},
    "Ben Lindqvist": {"permissions": {"badge": "1002", "doors": ["front"]}, "until": "2099-06-30"},
    "Chloé Martin": {"until": "2026-03-31"},
}


def render_photographs(rng, subject, recognizer):
    """Return three usable images of `subject`. The simulator also renders glare and blur."""
    images = []
    while len(images) < 3:
        with suppress(AcquisitionError):
            recognizer.model.encode_only_hand(image := render_hand_image(rng, subject.hand, subject.skin))
            images.append(image)
    return images


def create_site(directory, data):
    rng = np.random.default_rng(0)
    *staff, visitor, applicant = (create_subject(2 * index, SEED) for index in range(len(STAFF) + 2))
    recognizer = PalmRecognizer("shipped", data.gallery_path, key=data.load_key())
    for (name, options), subject in zip(STAFF.items(), staff, strict=True):
        recognizer.enroll(name, render_photographs(rng, subject, recognizer), replace=True, **options)
    for index, image in enumerate(render_photographs(rng, applicant, recognizer)):
        Image.fromarray(image).save(directory / f"palm{index}.jpg", quality=95)
    doors = {
        "front": (generate_swaying_presentation(rng, visitor, 6 * FPS, 3 * FPS), True),
        "back": (generate_video_frames(rng, staff, hold_frames=FPS, gap_frames=4 * FPS), True),
        "lab": (generate_video_frames(rng, staff[:1], hold_frames=FPS, gap_frames=4 * FPS), False),
    }
    tables = []
    for name, (frames, allow_2d) in doors.items():
        source = json.dumps(str(write_video(directory / f"{name}.mp4", frames, FPS)), ensure_ascii=False)
        tables.append(f"[doors.{name}]\nsource = {source}\nallow_2d = {json.dumps(allow_2d)}\n")
    (directory / "site.toml").write_text("\n".join(tables), encoding="utf-8")


if __name__ == "__main__":
    site_directory = Path(sys.argv[1]).absolute()
    data_directory = DataDirectory(site_directory / "data")
    if not (site_directory / "site.toml").exists():
        create_site(site_directory, data_directory)
    print(
        "All people are simulated. Enrol the visitor at `front`, or upload palm0.jpg to palm2.jpg from", site_directory
    )
    print("`back` sees the staff, and `lab` needs Ada's badge, 1001. The token is", data_directory.load_admin_token())
