"""Images of depth frames with skeleton overlays."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tfedge.hands.hand import Hand
from tfedge.hands.point_cloud import sample_hand_points_mm
from tfedge.hands.skeleton import DIGITS, Skeleton
from tfedge.io.camera import Camera

Color = tuple[int, int, int]
# Okabe and Ito's colours, which people with a colour-vision deficiency can tell apart, lightened where they were dark.
DIGIT_COLORS = dict(
    zip(DIGITS, [(255, 110, 20), (240, 228, 66), (0, 200, 145), (86, 180, 233), (230, 130, 190)], strict=True)
)
_PALM_COLOR, _OUTLINE_COLOR, _LABEL_COLOR = (255, 255, 255), (0, 0, 0), (255, 30, 30)
# Small frames are enlarged to about the first size, and large ones subsampled to at most the second.
_SIZES = (800, 1920)
_CLOUD_PIXELS, _CLOUD_SPAN_MM = 200, 340.0


def draw_overlay(
    depth_mm: np.ndarray, hands: Sequence[Hand], skeleton: Skeleton, label_pixels: np.ndarray | None = None
) -> Image.Image:
    """Draw `depth_mm` in shaded gray, `hands` with captions and a color per finger, and `label_pixels` as dots."""
    max_length = max(depth_mm.shape)
    magnification, stride = max(1, round(_SIZES[0] / max_length)), -(-max_length // _SIZES[1])
    grayscale = _shade_depth(depth_mm[::stride, ::stride], hands)
    image = Image.fromarray(grayscale.repeat(magnification, 0).repeat(magnification, 1)).convert("RGB")
    draw = ImageDraw.Draw(image)

    def to_image_coordinates(pixels: np.ndarray) -> list[tuple[float, float]]:
        return [(x, y) for x, y in np.nan_to_num((pixels + 0.5) * magnification / stride).clip(-1e4, 1e4).tolist()]

    for hand in hands:
        if hand.pixels is not None:
            joints = to_image_coordinates(hand.pixels)
            _draw_skeleton(draw, joints, hand.joints[:, 2], skeleton)
            if np.isfinite(hand.score):
                _draw_caption(draw, image.size, joints, hand)
    for position in to_image_coordinates(label_pixels) if label_pixels is not None else ():
        draw.circle(position, 2, _LABEL_COLOR)
    return image


def draw_cloud_overlay(points: np.ndarray, hands: Sequence[Hand], skeleton: Skeleton) -> Image.Image:
    """Draw a hand's `points` from their camera's viewpoint, with `hands` as in `draw_overlay`."""
    pixels = _CLOUD_PIXELS
    depth_mm, sample = np.zeros((pixels, pixels), np.float32), sample_hand_points_mm(points, pixels**2)
    if sample is None:
        return draw_overlay(depth_mm, [], skeleton)
    x, y, z = np.median(sample, axis=0).tolist()
    focal = pixels * z / _CLOUD_SPAN_MM
    camera = Camera(focal, focal, pixels / 2 - focal * x / z, pixels / 2 - focal * y / z)
    # Far points first, so that near ones cover them. Each is a dot of four pixels, to close the gaps.
    dots = camera.project(sample[np.argsort(-sample[:, 2])]).repeat(4, axis=0)
    columns, rows = (dots[:, :2] + np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (len(sample), 1))).astype(int).T
    inside = (np.minimum(rows, columns) >= 0) & (np.maximum(rows, columns) < pixels)
    depth_mm[rows[inside], columns[inside]] = dots[inside, 2]
    return draw_overlay(depth_mm, [replace(h, pixels=camera.project(h.joints)[:, :2]) for h in hands], skeleton)


def format_caption(hand: Hand) -> str:
    gesture = "" if hand.gesture == "none" else f" {hand.gesture}"
    return f"{hand.side} {hand.score:.2f}{gesture} #{hand.id}"


def get_joint_colors(skeleton: Skeleton) -> list[Color]:
    return [DIGIT_COLORS.get(name.split("_")[0], _PALM_COLOR) for name in skeleton.names]


def _draw_skeleton(
    draw: ImageDraw.ImageDraw, joints: list[tuple[float, float]], depths_mm: np.ndarray, skeleton: Skeleton
) -> None:
    """Draw far bones first, so that near ones occlude them. Line width follows the hand's size in the image."""
    colors, width = get_joint_colors(skeleton), int(np.clip(np.ptp(joints, axis=0).max() / 55, 2, 6))
    for parent, child in sorted(skeleton.bones, key=lambda bone: -depths_mm[bone[1]]):
        ends, in_palm = [joints[parent], joints[child]], skeleton.parents[parent] < 0
        draw.line(ends, _OUTLINE_COLOR, width + 1 if in_palm else width + 2)
        draw.line(ends, _PALM_COLOR if in_palm else colors[child], width - 1 if in_palm else width)
        for joint in (parent, child):
            draw.circle(joints[joint], width + 0.5, colors[joint], _OUTLINE_COLOR)


def _draw_caption(
    draw: ImageDraw.ImageDraw, size: tuple[int, int], joints: list[tuple[float, float]], hand: Hand
) -> None:
    """Draw the caption below the hand, clamped to the image."""
    text = format_caption(hand)
    font = _load_font(max(15, max(size) // 45))
    width, height = font.getbbox(text)[2:]
    x = max(4, min(min(x for x, _ in joints), size[0] - width - 4))
    y = max(2, min(max(y for _, y in joints) + 10, size[1] - height - 4))
    draw.rectangle((x - 4, y - 1, x + width + 4, y + height + 3), _OUTLINE_COLOR)
    draw.text((x, y), text, _PALM_COLOR, font)


@cache
def _load_font(size: int) -> Any:
    return ImageFont.load_default(size)


def _shade_depth(depth_mm: np.ndarray, hands: Sequence[Hand]) -> np.ndarray:
    """Return a uint8 image in which near is bright. Gradients are darkened, to separate fingers from the palm."""
    valid = depth_mm > 0
    if not valid.any() or min(depth_mm.shape) < 2:
        return np.zeros(depth_mm.shape, np.uint8)
    near_mm = min(hand.center[2] for hand in hands) * 0.85 if hands else np.percentile(depth_mm[valid], 1)
    z = np.where(valid, depth_mm, 4 * near_mm)
    slope = np.hypot(*np.gradient(z)) * depth_mm.shape[1] / z
    return (valid * (25 + 175 * np.clip(near_mm / z, 0, 1) ** 1.2 / (1 + slope / 12))).astype(np.uint8)
