"""Perturbations that are identical for all subjects. A matcher that scores the perturbation accepts impostors."""

import io
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from scipy.ndimage import binary_erosion, gaussian_filter
from scipy.spatial import cKDTree
from skimage import data as sample_images

REAL_SCENES = ("astronaut", "camera", "coffee", "rocket", "chelsea", "brick", "gravel", "coins", "page")


def load_background(index, size):
    """Return scikit-image's sample `index`, cropped to `size`. None of the samples shows an open hand."""
    image = Image.fromarray(getattr(sample_images, REAL_SCENES[index % len(REAL_SCENES)])()).convert("RGB")
    return ImageOps.fit(image, size)


def rotate_image(image, rng):
    return image.rotate(rng.uniform(0, 360), Image.Resampling.BICUBIC, expand=True, fillcolor="white")


def paste_on_background(image, rng, scene_index=None, scale=1.0):
    """Segment the hand in `image` from its white background, rotate it, scale it and paste it on a real scene."""
    red, _, blue = np.moveaxis(np.asarray(image, np.float32), 2, 0)
    hand_mask = binary_erosion(gaussian_filter(red - blue, 1.5) > 12, iterations=1) | (red < 150)
    foreground = image.convert("RGBA")
    foreground.putalpha(Image.fromarray((255 * gaussian_filter(hand_mask.astype(np.float32), 1)).astype(np.uint8)))
    size = round(image.height * 1.25)
    foreground = foreground.crop(foreground.getbbox()).rotate(
        rng.uniform(0, 360), Image.Resampling.BICUBIC, expand=True
    )
    foreground = ImageOps.scale(foreground, scale * 1.25, Image.Resampling.LANCZOS) if scale < 1 else foreground
    background = load_background(rng.integers(100) if scene_index is None else scene_index, (size * 4 // 3, size))
    free_space = np.subtract(background.size, foreground.size)
    background.paste(
        foreground,
        tuple((free_space / 2 + np.maximum(free_space, 0) * rng.uniform(-0.5, 0.5, 2)).astype(int).tolist()),
        foreground,
    )
    return background


def compress_jpeg(image, quality):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def occlude_image(image, occluder, box=(0, 0, 1, 0.5)):
    image, box = image.copy(), tuple(round(fraction * size) for fraction, size in zip(box, image.size * 2, strict=True))
    image.paste(occluder.resize(image.size).crop(box) if isinstance(occluder, Image.Image) else occluder, box)
    return image


def apply_pattern(image, pattern):
    pixels = np.asarray(image.convert("L"), np.float32)
    return Image.fromarray((pixels * (1 + pattern(*np.indices(pixels.shape)))).clip(0, 255).astype(np.uint8))


def sample_noise(rows, sigma, seed=0):
    noise = gaussian_filter(np.random.default_rng(seed).standard_normal(rows.shape), sigma)
    return noise / noise.std()


def draw_text(image, line_count, gray_level):
    image = image.copy()
    ImageDraw.Draw(image).multiline_text(
        (4, 4), "CAM 3 08:30:01\n" * line_count, gray_level, font_size=image.width // 8
    )
    return image


def create_skin_texture(image):
    """Return an occluder with the mean brightness of `image` and the same fine texture for every subject."""
    return apply_pattern(Image.new("L", image.size, int(np.mean(image))), lambda y, x: 0.03 * sample_noise(y, 1.2))


@cache
def make_dots(shape, spacing_px, sigma_px, seed=7):
    """Return random Gaussian dots of height 1, with a density of one per `spacing_px` squared."""
    impulses = np.random.default_rng(seed).random(shape) < spacing_px**-2.0
    return np.minimum(gaussian_filter(1.0 * impulses, sigma_px) * 2 * np.pi * sigma_px**2, 1.3)


@cache
def make_watermark(shape):
    image = Image.new("L", shape[::-1])
    ImageDraw.Draw(image).multiline_text((0, 0), ("SAMPLE 2048 copy " * 6 + "\n") * 24, 255, font_size=20)
    return gaussian_filter(np.asarray(image) / 255, 0.8)


def make_honeycomb(y, x):
    return sum(np.cos(0.45 * (x * np.cos(angle) + y * np.sin(angle))) for angle in np.radians([10, 70, 130]))


# Each gives the relative change of brightness at the camera's pixels (y, x).
DIM_SUFFIX = ", in dim light"
FIXED_PATTERNS = {
    "dots, sparse and faint": lambda y, x: 0.15 * make_dots(y.shape, 15, 1.5),
    "dots, sparse and strong": lambda y, x: 0.5 * make_dots(y.shape, 15, 1.5),
    "dots, dense": lambda y, x: 0.2 * make_dots(y.shape, 7, 1.2),
    "dots, overlapping": lambda y, x: 0.08 * make_dots(y.shape, 4, 1.8),
    "dots, large": lambda y, x: 0.18 * make_dots(y.shape, 16, 2.8),
    "dots, on a lattice": lambda y, x: 0.25 * np.exp(-((y % 13 - 6) ** 2 + (x % 13 - 6) ** 2) / 5),
    "dirt": lambda y, x: -0.15 * make_dots(y.shape, 12, 2.0, seed=8),
    "smudges": lambda y, x: -0.1 * (sample_noise(y, 2.5, seed=9) > 0.8),
    "coarse fixed-pattern noise": lambda y, x: 0.035 * sample_noise(y, 1.6, seed=10),
    "row and column noise": lambda y, x: (
        0.02 * (sample_noise(y[:, :1], 1.2, seed=11) + sample_noise(x[:1], 1.2, seed=12))
    ),
    "curved moire": lambda y, x: 0.06 * np.sin(0.3 * np.hypot(y + 20, x + 30) + 2 * np.sin(x / 25)),
    "honeycomb": lambda y, x: 0.03 * make_honeycomb(y, x),
    "watermark": lambda y, x: 0.15 * make_watermark(y.shape),
    "dark watermark": lambda y, x: -0.15 * make_watermark(y.shape),
    "cracked glass": lambda y, x: -0.12 * (np.abs(sample_noise(y, 4, seed=13)) < 0.12),
    "droplets": lambda y, x: 0.3 * (make_dots(y.shape, 20, 2.2, seed=14) - 0.7 * make_dots(y.shape, 20, 3.2, seed=14)),
    "checkerboard": lambda y, x: 0.04 * np.sign(np.sin(y / 3.3) * np.sin(x / 2.7)),
}


def add_pattern_to_hand(image, pattern):
    """Return a 640x480 frame with the pattern, dimmed first so that a bright pattern does not saturate."""
    return apply_pattern(image.resize((640, 480)).point(lambda value: round(0.7 * value)), pattern)


def dim_image(image, rng):
    """Return `image` at 40% of its brightness, with temporal noise of 3 gray levels, so that it is denoised."""
    pixels = 0.4 * np.asarray(image.convert("L"))
    return Image.fromarray(np.clip(rng.normal(pixels, 3), 1, 255).round().astype(np.uint8))


CROP_PERTURBATIONS = {
    "unperturbed": lambda image, rng: image,
    "mirrored": lambda image, rng: ImageOps.mirror(image),
    "blur, sigma 1.5": lambda image, rng: image.filter(ImageFilter.GaussianBlur(1.5)),
    "blur, sigma 3": lambda image, rng: image.filter(ImageFilter.GaussianBlur(3)),
    "blur, sigma 6": lambda image, rng: image.filter(ImageFilter.GaussianBlur(6)),
    "horizontal motion blur": lambda image, rng: image.filter(ImageFilter.BoxBlur((8, 0))),
    "downscaled": lambda image, rng: image.resize((32, 32)),
    "downscaled, bicubic upscaling": lambda image, rng: image.resize((24, 24)).resize(image.size),
    "downscaled, nearest upscaling": lambda image, rng: image.resize((32, 32)).resize(
        image.size, Image.Resampling.NEAREST
    ),
    "half occluded, black": lambda image, rng: occlude_image(image, 0),
    "third occluded, gray": lambda image, rng: occlude_image(image, 128, (0, 0, 1, 0.33)),
    "half occluded, image": lambda image, rng: occlude_image(image, load_background(5, image.size).convert("L")),
    "half occluded, false skin": lambda image, rng: occlude_image(image, create_skin_texture(image)),
    "strip of false skin": lambda image, rng: occlude_image(image, create_skin_texture(image), (0, 0.4, 1, 0.6)),
    "black border": lambda image, rng: ImageOps.expand(image, 10, 0),
    "gray border": lambda image, rng: ImageOps.expand(image, 16, 110),
    "glare": lambda image, rng: apply_pattern(image, lambda y, x: 2 * np.exp(-((y - 60) ** 2 + (x - 70) ** 2) / 400)),
    "underexposed": lambda image, rng: image.point(lambda value: value // 4),
    "16 gray levels": lambda image, rng: ImageOps.posterize(image, 4),
    "JPEG at quality 10": lambda image, rng: compress_jpeg(image, 10),
    "JPEG at quality 30": lambda image, rng: compress_jpeg(image, 30),
    "stripes": lambda image, rng: apply_pattern(image, lambda y, x: 0.05 * np.sin(y * 0.7 + x * 0.2)),
    "mesh": lambda image, rng: apply_pattern(image, lambda y, x: -0.2 * ((y % 16 == 0) | (x % 16 == 0))),
    "fine fixed-pattern noise": lambda image, rng: apply_pattern(image, lambda y, x: 0.01 * sample_noise(y, 0)),
    "dust on the glass": lambda image, rng: apply_pattern(image, lambda y, x: -0.25 * (sample_noise(y, 1.5) > 2.6)),
    "temporal noise": lambda image, rng: apply_pattern(image, lambda y, x: 0.08 * rng.standard_normal(y.shape)),
    "timestamp": lambda image, rng: draw_text(image, 1, 200),
    "text overlay": lambda image, rng: draw_text(image, 6, 40),
    **{
        name: lambda image, rng, pattern=pattern: apply_pattern(image, pattern)
        for name, pattern in FIXED_PATTERNS.items()
    },
}
HAND_PERTURBATIONS = {
    "downscaled to 200x150": lambda image, rng: image.resize((200, 150)),
    "downscaled to 120x90": lambda image, rng: image.resize((120, 90)),
    "blur, sigma 8": lambda image, rng: image.filter(ImageFilter.GaussianBlur(8)),
    "half occluded": lambda image, rng: occlude_image(image, (90, 90, 90), (0, 0, 0.55, 1)),
    "shared background": lambda image, rng: paste_on_background(image, rng, scene_index=0),
    "background only": lambda image, rng: apply_pattern(
        load_background(0, image.size), lambda y, x: 0.01 * rng.standard_normal(y.shape)
    ),
    "JPEG at quality 10": lambda image, rng: compress_jpeg(image.resize((640, 480)), 10),
    "overexposed": lambda image, rng: image.point(lambda value: min(255, round(value * 1.3))),
    **{
        name: lambda image, rng, pattern=pattern: add_pattern_to_hand(image, pattern)
        for name, pattern in FIXED_PATTERNS.items()
    },
    **{
        f"{name}{DIM_SUFFIX}": lambda image, rng, pattern=pattern: dim_image(add_pattern_to_hand(image, pattern), rng)
        for name, pattern in FIXED_PATTERNS.items()
    },
}


def downsample_voxels(points, size_mm):
    return points[np.unique((points // size_mm).astype(int), axis=0, return_index=True)[1]]


def smooth_points(points, neighbor_count):
    subsampled = points[::3]
    return subsampled[cKDTree(subsampled).query(points, neighbor_count)[1]].mean(axis=1)


def select_half_palm(points):
    center = np.median(points, axis=0)
    return (np.linalg.norm(points - center, axis=1) < 45) & (points[:, 0] > center[0])


SCAN_PERTURBATIONS = {
    "unperturbed": lambda points, rng: points,
    "mirrored": lambda points, rng: points * np.float32([-1, 1, 1]),
    "small": lambda points, rng: points * np.float32(0.72),
    "large": lambda points, rng: points * np.float32(1.3),
    "subsampled to 25%": lambda points, rng: rng.permutation(points)[: len(points) // 4],
    "subsampled to 1,250 points": lambda points, rng: rng.permutation(points)[:1250],
    "1.5 mm voxels": lambda points, rng: downsample_voxels(points, 1.5),
    "3 mm voxels": lambda points, rng: downsample_voxels(points, 3),
    "1.5 mm of noise": lambda points, rng: points + rng.normal(0, (0, 0, 1.5), points.shape).astype(np.float32),
    "depth quantized to 1 mm": lambda points, rng: np.column_stack([points[:, :2], points[:, 2].round()]),
    "smoothed": lambda points, rng: smooth_points(points, 60),
    "half the palm missing": lambda points, rng: points[~select_half_palm(points)],
    "ripples": lambda points, rng: (
        points + np.outer(0.3 * np.sin(points[:, 1] - np.median(points[:, 1])), np.float32([0, 0, 1]))
    ),
}
