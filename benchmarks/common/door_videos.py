"""Videos of simulated subjects, which a served door plays in real time as its camera."""

import numpy as np

from tfpalm.simulation.presentations import generate_video_frames

_SWAY_PIXELS = 45


def generate_swaying_presentation(rng, subject, hand_frame_count, gap_frame_count):
    """Yield frames in which the image of a hand moves in a circle, as an enrolment needs, and then empty frames."""
    images = list(generate_video_frames(rng, [subject], hold_frames=1, gap_frames=1))
    for angle in np.linspace(0, 2 * np.pi, hand_frame_count, endpoint=False):
        shift = round(_SWAY_PIXELS * np.sin(angle)), round(_SWAY_PIXELS * np.cos(angle))
        padded = np.pad(images[4], _SWAY_PIXELS, "edge")
        top, left = _SWAY_PIXELS + shift[0], _SWAY_PIXELS + shift[1]
        yield padded[top : top + images[4].shape[0], left : left + images[4].shape[1]]
    yield from [images[-1]] * gap_frame_count
