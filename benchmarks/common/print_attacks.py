"""Simulated subjects who present their hands, and prints of them, to a door with a depth camera."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tfedge import InputError
from tfedge.access_control.presentation import process_presentations
from tfpalm.simulation.hand_images import create_subject, render_hand_image
from tfpalm.simulation.presentations import PRINT_ATTACK_TYPES, generate_rgbd_frames


def present_simulated_subjects(recognizer, subject_count):
    """Enroll subjects, and return whether each presentation is accepted: "hands", "prints", "prints without depth"."""
    rng, enrolled, accepted = np.random.default_rng(0), {}, defaultdict(list)
    while len(enrolled) < subject_count:
        name, subject = str(len(enrolled)), create_subject(int(rng.integers(10**6)), 31)
        with suppress(InputError):
            recognizer.enroll(name, [render_hand_image(rng, subject.hand, subject.skin) for _ in range(2)])
            enrolled[name] = subject

    def get_accepted_names(frames):
        return [event["name"] for event in process_presentations(recognizer, frames) if event["match"]]

    for name, subject in enrolled.items():
        accepted["hands"] += [get_accepted_names(generate_rgbd_frames(rng, subject, 4)) == [name] for _ in range(2)]
        for attack_type in PRINT_ATTACK_TYPES:
            frames = generate_rgbd_frames(rng, subject, 4, attack_type)
            accepted["prints"].append(bool(get_accepted_names(frames)))
            accepted["prints without depth"].append(get_accepted_names([replace(frames[0], depth_mm=None)]) == [name])
    return accepted
