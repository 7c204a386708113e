"""An on-disk cache of each recording's hand crops."""

import hashlib
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np
import zstandard

from tfedge.errors import InputError
from tfedge.io.camera import Camera
from tfedge.io.files import atomic_write, get_cache_directory
from tfhand.data.datasets import Recording

_FORMAT = 2
log = logging.getLogger(__name__)


class Crop(NamedTuple):
    """The depth pixels around one hand, with the intrinsics of that crop."""

    depth_mm: np.ndarray
    camera: Camera
    center_mm: np.ndarray
    joints_mm: np.ndarray


class CropCache:
    """Random access to a recording's crops, in one SQLite file. A changed file, label or setting rebuilds it.

    Args:
        recording: The recording to cache.
        radius_mm: The distance from the hand's center within which depth is kept.
        pitch_mm: Frames with a finer pixel pitch are subsampled.
    """

    def __init__(self, recording: Recording, radius_mm: float, pitch_mm: float) -> None:
        self.recording, self._radius_mm, self._pitch_mm = recording, radius_mm, pitch_mm
        cache_key = hashlib.sha256(repr((recording.labels.resolve(), radius_mm, pitch_mm)).encode()).hexdigest()[:24]
        self.path = get_cache_directory() / f"{cache_key}.sqlite"
        self.fingerprint = compute_fingerprint(recording)
        if self._read_fingerprint() != self.fingerprint:
            try:
                self._build_cache()
            except sqlite3.OperationalError as error:
                raise InputError(
                    f"{self.path}: cannot write the cache ({error}); set TFHAND_CACHE to relocate it"
                ) from error
        self._database = sqlite3.connect(self.path, check_same_thread=False)
        self._database.execute("PRAGMA cache_size = 8")
        self._frame_count, skipped = self._database.execute("SELECT frames, skipped FROM about").fetchone()
        if skipped:
            log.warning("%s: skipped %d frames whose image is missing or empty", recording.labels, skipped)

    def __len__(self) -> int:
        return self._frame_count

    def __getitem__(self, index: int) -> Crop:
        query = "SELECT width, depth, numbers FROM crops WHERE rowid = ?"
        width, depth, packed = self._database.execute(query, (int(index) + 1,)).fetchone()
        values = np.frombuffer(packed, np.float32)
        depth_mm = np.frombuffer(zstandard.decompress(depth), np.uint16).reshape(-1, width)
        fx, fy, cx, cy = values[:4].tolist()
        return Crop(
            depth_mm, Camera(fx, fy, cx, cy, lens=self.recording.camera.lens), values[4:7], values[7:].reshape(-1, 3)
        )

    def _read_fingerprint(self) -> str | None:
        try:
            with closing(sqlite3.connect(f"{self.path.resolve().as_uri()}?mode=ro", uri=True)) as database:
                return database.execute("SELECT fingerprint FROM about").fetchone()[0]
        except sqlite3.DatabaseError:
            return None

    def _build_cache(self) -> None:
        log.info("Caching %s", self.recording.labels)
        self._skipped_count = 0
        with atomic_write(self.path) as temporary_path, closing(sqlite3.connect(temporary_path)) as database, database:
            database.execute("PRAGMA journal_mode = OFF")
            database.execute("CREATE TABLE crops (width, depth, numbers)")
            count = database.executemany("INSERT INTO crops VALUES (?, ?, ?)", self._generate_rows()).rowcount
            if count < 1:
                raise InputError(
                    f"{self.recording.labels}: no labelled frame has an image with depth near its label; "
                    "check the file names, the camera and the depth unit"
                )
            database.execute("CREATE TABLE about (fingerprint, frames, skipped)")
            database.execute("INSERT INTO about VALUES (?, ?, ?)", (self.fingerprint, count, self._skipped_count))

    def _generate_rows(self) -> Iterator[tuple[int, bytes, bytes]]:
        camera = self.recording.camera
        for frame in self.recording.iter_frames():
            self._skipped_count += 1
            if not frame.path.exists():
                continue
            depth_mm = self.recording.load_depth(frame)
            center = self.recording.compute_crop_center(frame, depth_mm)
            if center is None:
                continue
            u, v, z = camera.project(center)
            step = max(1, int(self._pitch_mm * camera.fx / z))
            half_size_px = self._radius_mm * np.array([camera.fx, camera.fy]) / z
            corners = np.subtract((u, v), half_size_px), np.add((u, v), half_size_px + 2)
            (left, top), (right, bottom) = np.maximum(corners, 0).astype(int)
            crop = depth_mm[top:bottom:step, left:right:step]
            crop = np.where(np.abs(crop - z) < self._radius_mm, np.rint(crop), 0).astype(np.uint16)
            if crop.any():
                self._skipped_count -= 1
                values = [*camera.resample_grid(left, top, step, step).values, *center, *frame.joints_mm.ravel()]
                yield crop.shape[1], zstandard.compress(crop.tobytes(), 1), np.array(values, np.float32).tobytes()


def compute_fingerprint(recording: Recording) -> str:
    """Return a digest of the settings and labels of `recording`, and of each file's name, size and mtime."""
    camera = recording.camera
    digest = hashlib.sha256(repr((_FORMAT, camera.geometry, recording.depth_unit_mm or camera.depth_unit_mm)).encode())
    for frame in recording.iter_frames():
        file_stat = frame.path.stat() if frame.path.exists() else None
        digest.update(repr((frame.path.name, file_stat and (file_stat.st_size, file_stat.st_mtime_ns))).encode())
        digest.update(frame.joints_mm.tobytes())
    return digest.hexdigest()
