"""Ray casting of capsules and boxes to depth, through a pinhole camera."""

import numba
import numpy as np

from tfedge.io.camera import Camera

FAR_MM = 9000.0
_NEAR_MM = 60.0
_F = np.float32


def render_depth(
    camera: Camera, shape: tuple[int, int], capsules: np.ndarray, boxes: np.ndarray | None = None
) -> np.ndarray:
    """Render a depth image of `shape` in millimeters, with `FAR_MM` where a ray hits nothing.

    Args:
        capsules: (K, 2, 4) tapered capsules, each end being x, y, z and a radius.
        boxes: (M, 5, 3) boxes: three axes, the center, and the half sizes.
    """
    depth = np.full(shape, FAR_MM, _F)
    xs = ((np.arange(shape[1]) - camera.cx) / camera.fx).astype(_F)
    ys = ((np.arange(shape[0]) - camera.cy) / camera.fy).astype(_F)
    _draw_capsules(depth, xs, ys, np.ascontiguousarray(capsules, _F))
    if boxes is not None:
        _draw_boxes(depth, xs, ys, np.ascontiguousarray(boxes, _F))
    return depth


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _compute_pixel_span(
    coordinates: np.ndarray, a: float, za: float, ra: float, b: float, zb: float, rb: float
) -> tuple[int, int]:
    """Return the pixel range along one axis that bounds two spheres, and so the capsule between them."""
    if min(za - ra, zb - rb) < _NEAR_MM:
        return 0, len(coordinates)
    low = min(min((a - ra) / (za - ra), (a - ra) / (za + ra)), min((b - rb) / (zb - rb), (b - rb) / (zb + rb)))
    high = max(max((a + ra) / (za - ra), (a + ra) / (za + ra)), max((b + rb) / (zb - rb), (b + rb) / (zb + rb)))
    return int(np.searchsorted(coordinates, low)), int(np.searchsorted(coordinates, high))


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _draw_capsules(depth: np.ndarray, xs: np.ndarray, ys: np.ndarray, capsules: np.ndarray) -> None:
    """Ray-cast `capsules` into the z-buffer `depth`.

    A capsule is the union of spheres c(t), r(t) for t in [0, 1]. A unit ray v hits one at c.v - sqrt(q), where q = r² -
    |c|² + (c.v)² = A t² + 2 B t + C. Setting the derivative to zero gives the nearest t in closed form.
    """
    zero, one = _F(0), _F(1)
    for capsule in capsules:
        ax, ay, az, ra = capsule[0]
        bx, by, bz, rb = capsule[1]
        dx, dy, dz, dr = bx - ax, by - ay, bz - az, rb - ra
        left, right = _compute_pixel_span(xs, ax, az, ra, bx, bz, rb)
        top, bottom = _compute_pixel_span(ys, ay, az, ra, by, bz, rb)
        taper = min(dr * dr - dx * dx - dy * dy - dz * dz, _F(-1e-3))
        coordinates = xs[left:right]
        for row in range(top, bottom):
            y, line = ys[row], depth[row, left:right]
            for i in range(len(coordinates)):
                x = coordinates[i]
                vz = one / np.sqrt(x * x + y * y + one)
                ray_distance, k = (ax * x + ay * y + az) * vz, (dx * x + dy * y + dz) * vz
                # Using the offset from the ray avoids the float32 cancellation in |c|² - (c.v)².
                px, py, pz = ax - ray_distance * x * vz, ay - ray_distance * y * vz, az - ray_distance * vz
                a = min(taper + k * k, _F(-1e-3))
                b = ra * dr - (px * dx + py * dy + pz * dz)
                c = ra * ra - (px * px + py * py + pz * pz)
                max_q = max(c - b * b / a, zero)
                t = min(max(-b / a - k * np.sqrt(max_q / (a * taper)), zero), one)
                q = ((taper + k * k) * t + b + b) * t + c
                z = (ray_distance + k * t - np.sqrt(max(q, zero))) * vz
                line[i] = min(line[i], z if (q > zero) & (z > _F(_NEAR_MM)) else _F(FAR_MM))


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _draw_boxes(depth: np.ndarray, xs: np.ndarray, ys: np.ndarray, boxes: np.ndarray) -> None:
    entry_depth, exit_depth = np.empty_like(xs), np.empty_like(xs)
    for box in boxes:
        x, y, z = box[3]
        bounding_radius = np.sqrt(np.sum(box[4] ** 2))
        left, right = _compute_pixel_span(xs, x, z, bounding_radius, x, z, bounding_radius)
        top, bottom = _compute_pixel_span(ys, y, z, bounding_radius, y, z, bounding_radius)
        coordinates = xs[left:right]
        for row in range(top, bottom):
            entry_depth[:], exit_depth[:] = 0, FAR_MM
            for axis in range(3):
                ux, uy, uz = box[axis]
                center_offset, half_size, row_term = ux * x + uy * y + uz * z, box[4, axis], uy * ys[row] + uz
                for i in range(len(coordinates)):
                    rate = ux * coordinates[i] + row_term
                    rate = _F(1) / (rate if abs(rate) > _F(1e-6) else _F(1e-6))
                    entry_depth[i] = max(entry_depth[i], center_offset * rate - half_size * abs(rate))
                    exit_depth[i] = min(exit_depth[i], center_offset * rate + half_size * abs(rate))
            line = depth[row, left:right]
            for i in range(len(coordinates)):
                is_hit = (entry_depth[i] < exit_depth[i]) & (entry_depth[i] > _F(_NEAR_MM))
                line[i] = min(line[i], entry_depth[i] if is_hit else _F(FAR_MM))
