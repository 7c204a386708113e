"""Ray marching of smoothly blended capsules into G-buffers, which are lit anew for each training sample."""

from typing import Any, NamedTuple

import numba
import numpy as np
from scipy import ndimage

# The channels of a G-buffer. Albedo is gamma-encoded, and `SKIN_ALBEDO` is that of plain skin.
OPACITY, NORMAL_X, NORMAL_Y, ALBEDO, AMBIENT_ACCESS, CLOTH, DEPTH = range(7)
CHANNEL_COUNT, SKIN_ALBEDO = 7, 0.6
# The value of a zero normal component or depth.
ZERO_LEVEL = 128
_TILE_PIXELS, _MAX_STEPS = 8, 48
# Numba keeps arithmetic in single precision only if the constants are.
_F: Any = np.float32


class SurfaceSprite(NamedTuple):
    """An unlit object.

    Attributes:
        gbuffer: (H, W, CHANNEL_COUNT) uint8. Depth is in pixels.
        landmarks: Coordinates in `gbuffer` as column + row * 1j.
        pose: "palm", "back", "closed", or "none" for anything but a hand.
        is_height_map: Whether the albedo is a 3-D scan's height residual, which takes no lighting or background.
    """

    gbuffer: np.ndarray
    landmarks: np.ndarray
    pose: str
    is_height_map: bool = False


class Solid:
    """Tapered capsules in groups. Each group blends with group 0, the trunk, and with no other."""

    def __init__(self, trunk_blend_mm: float) -> None:
        self.trunk_blend_mm = trunk_blend_mm
        self.capsules: list[tuple[np.ndarray, np.ndarray]] = []
        self.groups: list[int] = []
        self.blends_mm: list[float] = []

    def add_capsule(
        self, start: np.typing.ArrayLike, end: np.typing.ArrayLike, blend_mm: float, group: int = 0
    ) -> None:
        """Add a capsule whose ends are x, y, z and a radius. It blends with its `group` over `blend_mm`."""
        self.capsules.append((np.asarray(start, float), np.asarray(end, float)))
        self.groups.append(group)
        self.blends_mm.append(blend_mm)


class Projection(NamedTuple):
    """A pinhole view of an object whose point `target_mm` is at `distance_mm` and projects to `target_pixel`."""

    rotation: np.ndarray
    target_mm: np.ndarray
    distance_mm: float
    pixel_mm: float
    target_pixel: complex
    shape: tuple[int, int]

    def project_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the column, row and depth in pixels of `points` (..., 3), and each one's pixels per millimeter."""
        projected = (points - self.target_mm) @ self.rotation.T / self.pixel_mm
        magnification = 1 / np.maximum(1 + projected[..., 2:] * self.pixel_mm / self.distance_mm, 0.55)
        projected[..., :2] = projected[..., :2] * magnification + (self.target_pixel.real, self.target_pixel.imag)
        return projected, magnification / self.pixel_mm

    def unproject_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Invert `project_points` for `pixels` (N, 3)."""
        points = (pixels - (self.target_pixel.real, self.target_pixel.imag, 0)) * self.pixel_mm
        points[:, :2] *= np.maximum(1 + points[:, 2:] / self.distance_mm, 0.55)
        return points @ self.rotation + self.target_mm


class VisibleSurface:
    """The visible points of a `Solid`, for texturing.

    Attributes:
        points, normals: (N, 3) in the solid's frame.
        groups: (N,) The group of each point.
    """

    def __init__(self, solid: Solid, projection: Projection) -> None:
        order = np.argsort(solid.groups, kind="stable")
        capsules = np.array(solid.capsules)[order]
        ends, pixels_per_mm = projection.project_points(capsules[..., :3])
        self._projection = projection
        self._opacity, self._depth, self._normals, groups = _march_rays(
            np.concatenate([ends, capsules[..., 3:] * pixels_per_mm], axis=2).astype(_F),
            np.array(solid.groups)[order],
            (np.array(solid.blends_mm)[order] / projection.pixel_mm).astype(_F),
            _F(solid.trunk_blend_mm / projection.pixel_mm),
            *projection.shape,
        )
        self._pixels = rows, columns = np.nonzero(self._opacity)
        self.points = projection.unproject_pixels(np.column_stack([columns, rows, self._depth[rows, columns]]))
        self.normals, self.groups = self._normals[rows, columns] @ projection.rotation, groups[rows, columns]

    def smooth_relief(self, weights: np.ndarray, sigma_mm: float) -> None:
        """Blend the depth and the normals with their local means by each point's weight, as soft tissue does."""
        rows, columns = (indices[weights > 0] for indices in self._pixels)
        if len(rows):
            top, left, weights = rows.min(), columns.min(), weights[weights > 0, None]
            values = np.column_stack([self._depth[rows, columns], self._normals[rows, columns]])
            layers = np.zeros((rows.max() - top + 1, columns.max() - left + 1, 5), _F)
            layers[rows - top, columns - left] = np.column_stack([values * weights, weights])
            sums = ndimage.gaussian_filter(layers, sigma_mm / self._projection.pixel_mm, truncate=2.5, axes=(0, 1))
            sums = sums[rows - top, columns - left]
            # The contour keeps its curvature.
            values += weights * np.abs(values[:, 3:]) ** 0.5 * (sums[:, :4] / sums[:, 4:] - values)
            self._depth[rows, columns], self._normals[rows, columns] = values[:, 0], values[:, 1:]

    def build_sprite(
        self, log_albedo: np.ndarray, bump_mm: np.ndarray, is_cloth: np.ndarray, landmarks_mm: np.ndarray, pose: str
    ) -> SurfaceSprite:
        """Build a sprite, cropped to the surface, from each point's material and the (L, 3) `landmarks_mm`."""
        rows, columns = self._pixels
        bump = np.zeros_like(self._depth)
        bump[rows, columns] = bump_mm / self._projection.pixel_mm
        gradient_y, gradient_x = (gradient[rows, columns] for gradient in np.gradient(bump))
        normals = self._normals[rows, columns]
        normals[:, :2] += normals[:, 2:] * np.column_stack([gradient_x, gradient_y])
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-6
        depth = self._depth - bump
        channels = np.empty((len(rows), CHANNEL_COUNT), _F)
        channels[:, OPACITY] = 255 * self._opacity[rows, columns]
        channels[:, [NORMAL_X, NORMAL_Y]] = ZERO_LEVEL + 127 * normals[:, :2]
        channels[:, ALBEDO] = 255 * SKIN_ALBEDO * np.exp(log_albedo / 2)
        channels[:, AMBIENT_ACCESS] = 255 * _compute_ambient_access(depth, self._opacity, rows, columns)
        channels[:, CLOTH] = 255 * is_cloth
        channels[:, DEPTH] = ZERO_LEVEL + depth[rows, columns]
        top, left = rows.min() - 1, columns.min() - 1
        gbuffer = np.zeros((rows.max() - top + 2, columns.max() - left + 2, CHANNEL_COUNT), np.uint8)
        gbuffer[rows - top, columns - left] = np.rint(channels).clip(0, 255)
        landmarks = self._projection.project_points(landmarks_mm)[0]
        return SurfaceSprite(gbuffer, landmarks[:, 0] - left + 1j * (landmarks[:, 1] - top), pose)


@numba.njit(cache=True, fastmath=True, inline="always")
def _compute_smooth_minimum(a: float, b: float, blend: float) -> float:
    overlap = max(blend - abs(a - b), _F(0))
    return min(a, b) - overlap * overlap / (_F(4) * blend + _F(1e-6))


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _compute_distance(
    table: np.ndarray, count: int, trunk_blend: float, x: float, y: float, z: float
) -> tuple[float, int]:
    """Return the signed distance to the first `count` capsules of `table`, and the nearest group."""
    trunk = current = nearest = _F(1e4)
    nearest_group = 0
    for i in range(count):
        px, py, pz = x - table[i, 0], y - table[i, 1], z - table[i, 2]
        t = min(max((px * table[i, 4] + py * table[i, 5] + pz * table[i, 6]) * table[i, 8], _F(0)), _F(1))
        px, py, pz = px - t * table[i, 4], py - t * table[i, 5], pz - t * table[i, 6]
        distance = np.sqrt(px * px + py * py + pz * pz) - table[i, 3] - t * table[i, 7]
        current = _compute_smooth_minimum(current, distance, table[i, 9])
        if i + 1 == count or table[i + 1, 10] != table[i, 10]:
            if table[i, 10] == 0:
                trunk = current
            elif current < nearest:
                nearest, nearest_group = current, int(table[i, 10])
            current = _F(1e4)
    return _compute_smooth_minimum(trunk, nearest, trunk_blend), nearest_group if nearest < trunk else 0


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _select_capsules(table: np.ndarray, count: int, x: float, y: float, margin: float, selected: np.ndarray) -> int:
    """Copy to `selected` the capsules of `table` that can affect the rays within `margin` of (x, y). Count them."""
    selected_count = 0
    for i in range(count):
        px, py, dx, dy = x - table[i, 0], y - table[i, 1], table[i, 4], table[i, 5]
        t = min(max((px * dx + py * dy) / (dx * dx + dy * dy + _F(1e-3)), _F(0)), _F(1))
        radius = table[i, 3] + max(table[i, 7], _F(0)) + table[i, 9] + margin
        if (px - t * dx) ** 2 + (py - t * dy) ** 2 < radius * radius:
            for column in range(table.shape[1]):
                selected[selected_count, column] = table[i, column]
            selected_count += 1
    return selected_count


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _march_rays(
    capsules: np.ndarray, groups: np.ndarray, blends: np.ndarray, trunk_blend: float, height: int, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Sphere-trace `capsules`, sorted by group, along z. Return each pixel's opacity, depth, normal and group."""
    # Each row is a capsule's start (4), its end minus its start (4), 1 / length², its blend and its group.
    table = np.empty((len(capsules), 11), _F)
    table[:, :4], table[:, 4:8] = capsules[:, 0], capsules[:, 1] - capsules[:, 0]
    table[:, 8] = 1 / ((table[:, 4:7] ** 2).sum(axis=1) + 1e-3)
    table[:, 9], table[:, 10] = blends, groups
    tile_table, ray_table = np.empty_like(table), np.empty_like(table)
    opacity, depth = np.zeros((height, width), _F), np.zeros((height, width), _F)
    normals, pixel_groups = np.zeros((height, width, 3), _F), np.zeros((height, width), np.int8)
    half_tile, epsilon = _F(_TILE_PIXELS / 2), _F(0.3)
    for top in range(0, height, _TILE_PIXELS):
        for left in range(0, width, _TILE_PIXELS):
            tile_count = _select_capsules(
                table, len(table), _F(left) + half_tile, _F(top) + half_tile, trunk_blend + 2 * half_tile, tile_table
            )
            for pixel in range(_TILE_PIXELS**2 if tile_count else 0):
                row, column = top + pixel // _TILE_PIXELS, left + pixel % _TILE_PIXELS
                x, y = _F(column), _F(row)
                count = _select_capsules(tile_table, tile_count, x, y, trunk_blend, ray_table)
                z, max_z = _F(1e4), _F(-1e4)
                for i in range(count):
                    radius = ray_table[i, 3] + max(ray_table[i, 7], _F(0)) + ray_table[i, 9]
                    z = min(z, ray_table[i, 2] + min(ray_table[i, 6], _F(0)) - radius)
                    max_z = max(max_z, ray_table[i, 2] + max(ray_table[i, 6], _F(0)))
                min_distance, hit_z = _F(1), _F(0)
                for _ in range(_MAX_STEPS):
                    if z > max_z or min_distance < _F(0.1):
                        break
                    distance = _compute_distance(ray_table, count, trunk_blend, x, y, z)[0]
                    if distance < min_distance:
                        min_distance, hit_z = distance, z + distance
                    z += max(distance, _F(0.4))
                # The distance by which a ray misses antialiases the contour.
                if min_distance < _F(0.7) and row < height and column < width:
                    distance, group = _compute_distance(ray_table, count, trunk_blend, x, y, hit_z)
                    nx = _compute_distance(ray_table, count, trunk_blend, x + epsilon, y, hit_z)[0] - distance
                    ny = _compute_distance(ray_table, count, trunk_blend, x, y + epsilon, hit_z)[0] - distance
                    nz = _compute_distance(ray_table, count, trunk_blend, x, y, hit_z + epsilon)[0] - distance
                    length = np.sqrt(nx * nx + ny * ny + nz * nz) + _F(1e-6)
                    normals[row, column, 0], normals[row, column, 1] = nx / length, ny / length
                    normals[row, column, 2] = nz / length
                    opacity[row, column] = min((_F(0.7) - min_distance) / _F(0.6), _F(1))
                    depth[row, column], pixel_groups[row, column] = hit_z, group
    return opacity, depth, normals, pixel_groups


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _compute_ambient_access(
    depth: np.ndarray, opacity: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return 1 minus the screen-space ambient occlusion of the pixels at `rows` and `columns`."""
    access = np.empty(len(rows), _F)
    for i in range(len(rows)):
        row, column, occlusion = rows[i], columns[i], _F(0)
        for dx, dy in ((1, 0), (1, 1), (0, 1), (-1, 1)):
            for radius in (2, 5, 11):
                # Opposite directions are summed, so that a tilted plane does not occlude itself.
                elevation = _F(0)
                for step in (-radius, radius):
                    y = min(max(row + step * dy, 0), depth.shape[0] - 1)
                    x = min(max(column + step * dx, 0), depth.shape[1] - 1)
                    rise = depth[row, column] - depth[y, x]
                    elevation += rise / np.sqrt(rise * rise + _F(radius * radius)) if opacity[y, x] > 0 else _F(-1)
                occlusion += max(elevation, _F(0))
        access[i] = _F(1) / (_F(1) + occlusion / _F(7))
    return access
