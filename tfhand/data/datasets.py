"""Labeled depth recordings: MSRA15, ICVL, NYU, CVAR and custom ones, detected from the directory layout."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfedge.errors import InputError, add_error_context
from tfedge.hands.hand import HANDEDNESS_SIGNS
from tfedge.hands.skeleton import SKELETONS, Skeleton
from tfedge.io.camera import CAMERAS, Camera
from tfedge.io.data_source import DataSource
from tfedge.io.file_types import FileType, get_file_type
from tfedge.io.files import PathLike, validate_file, walk_directory
from tfedge.io.formats.tables import Table
from tfedge.io.frames import read_depth
from tfhand.data.label_rows import iter_named_rows, iter_positional_rows

MSRA_GESTURES = ("1", "2", "3", "4", "5", "6", "7", "8", "9", "I", "IP", "L", "MP", "RP", "T", "TIP", "Y")
NYU_JOINTS = [0, 3, 6, 9, 12, 15, 18, 21, 24, 25, 27, 30, 31, 32]


class LabeledFrame(NamedTuple):
    path: Path
    joints_mm: np.ndarray


@dataclass(frozen=True)
class Recording:
    """One sequence of frames. Labels are read lazily, so memory use does not depend on its length.

    `split` is "train" or "test" where the data set defines one. `handedness` is the labeled hand's, as stored.
    """

    layout: str
    name: str
    labels: Path
    camera: Camera
    skeleton: Skeleton
    read_frames: Callable[["Recording"], Iterator[LabeledFrame]]
    handedness: str = "right"
    split: str | None = None
    depth_unit_mm: float | None = None
    simulated: bool = False

    @property
    def subject(self) -> str:
        return self.name.split("/")[0]

    def iter_frames(self) -> Iterator[LabeledFrame]:
        for number, frame in enumerate(self.read_frames(self), 1):
            z = frame.joints_mm[:, 2]
            if not (np.isfinite(frame.joints_mm).all() and (self.layout != "own" or 50 < z.mean() < 10_000)):
                raise InputError(
                    f"{self.labels}: row {number}: expected finite joints in millimetres in front of the camera, "
                    f"got {frame.joints_mm.round(1).ravel().tolist()}"
                )
            yield frame

    def load_depth(self, frame: LabeledFrame) -> np.ndarray:
        depth_mm = read_depth(frame.path, self.depth_unit_mm, self.camera)
        with add_error_context(frame.path):
            self.camera.check_frame_shape(depth_mm.shape)
        return depth_mm

    def compute_crop_center(self, frame: LabeledFrame, depth_mm: np.ndarray) -> np.ndarray | None:
        """Return the crop center: the mean of MSRA's segmented pixels, or else the label's center. None if empty."""
        if self.layout == "msra":
            return self.camera.to_point_cloud(depth_mm).mean(axis=0) if depth_mm.any() else None
        center = self.skeleton.center_weights @ frame.joints_mm
        return center if center[2] > 0 else None


@dataclass(frozen=True)
class HandDataSource(DataSource):
    """A directory of labeled recordings.

    Attributes:
        only: Patterns of the subjects, sequences or splits to select.
        valid: The path of MSRA's `msra_valid.mat`.
    """

    valid: PathLike | None = None

    def find_recordings(self, split: str) -> list[Recording]:
        """Return the recordings that match `only` or, without it, those of `split` if the data set defines splits.

        Raises:
            InputError: If the directory has no labels, the selection is empty, or the skeletons differ.
        """
        recordings = _scan_directory(Path(self.directory), self.camera)
        if self.valid:
            recordings = _filter_valid_frames(recordings, validate_file(self.valid))

        def matches_pattern(recording: Recording, pattern: str) -> bool:
            names = recording.name, recording.subject, recording.split or ""
            return any(fnmatchcase(name.lower(), pattern.lower()) for name in names)

        for pattern in self.only:
            if not any(matches_pattern(recording, pattern) for recording in recordings):
                subjects = ", ".join(dict.fromkeys(recording.subject for recording in recordings))
                raise InputError(
                    f"{self.directory}: no subject, sequence or split matches {pattern!r}; it has {subjects}"
                )
        selected = [
            recording
            for recording in recordings
            if (
                any(matches_pattern(recording, pattern) for pattern in self.only)
                if self.only
                else recording.split in (None, split)
            )
        ]
        if not selected:
            raise InputError(f"{self.directory}: has no {split} split; select recordings with `only=`")
        if len({recording.skeleton for recording in selected}) > 1:
            raise InputError(f"{self.directory}: its recordings have different skeletons; choose some with `only=`")
        return [
            replace(
                recording,
                camera=self.camera or recording.camera,
                depth_unit_mm=self.depth_unit_mm or recording.depth_unit_mm,
            )
            for recording in selected
        ]


def _scan_directory(root: Path, camera: Camera | None) -> list[Recording]:
    if not root.is_dir():
        raise InputError(f"{root}: expected a data set's directory")
    recordings = []
    for directory, names in walk_directory(root):
        files = {name.lower(): directory / name for name in names}
        name = directory.relative_to(root).as_posix() if directory != root else root.resolve().name
        if "joint.txt" in files:
            layout = "msra" if FileType.MSRA_DEPTH in map(get_file_type, files) else "cvar"
            if layout == "msra":
                name = "/".join(directory.resolve().parts[-2:])
            read_frames = _read_msra_frames if layout == "msra" else _read_cvar_frames
            recordings.append(
                Recording(layout, name, files["joint.txt"], CAMERAS[layout], SKELETONS["msra"], read_frames)
            )
        for key in sorted(files.keys() & {"labels.txt", "test_seq_1.txt", "test_seq_2.txt"}):
            name, split = ("train", "train") if key == "labels.txt" else (key[:-4], "test")
            icvl = CAMERAS["icvl"], SKELETONS["icvl"], _read_icvl_frames
            recordings.append(Recording("icvl", name, files[key], *icvl, "left", split))
        for key in sorted(files.keys() & {"joint_data.mat", "test_labels.txt"})[:1]:
            split = "train" if directory.resolve().name.lower() == "train" else "test"
            recordings.append(
                Recording("nyu", split, files[key], CAMERAS["nyu"], SKELETONS["nyu"], _read_nyu_frames, split=split)
            )
        if "labels.csv" in files:
            recordings.append(_load_custom_recording(name, files["labels.csv"], root, camera))
    if not recordings:
        raise InputError(
            f"{root}: no labels found; expected joint.txt (MSRA, CVAR), labels.txt or test_seq_1.txt (ICVL), "
            "joint_data.mat (NYU) or labels.csv (your own recordings)"
        )
    return recordings


def _check_row_count(table: Table, row_count: int) -> None:
    """Raise `InputError` if the first line of the joint.txt `table` states another count than `row_count`."""
    if table.header[:1] and table.header[0].isdigit() and int(table.header[0]) != row_count:
        raise InputError(f"{table.path}: its first line says {table.header[0]} frames, but it has {row_count} rows")


def _read_msra_frames(recording: Recording) -> Iterator[LabeledFrame]:
    directory, table = recording.labels.parent, Table(recording.labels, 63)
    joints = [values.reshape(21, 3) for values in iter_positional_rows(table, 63)]
    _check_row_count(table, len(joints))
    if (directory / f"{len(joints):06d}_depth.bin").exists():
        raise InputError(f"{recording.labels}: has {len(joints)} rows, but the directory has more frames")
    return (LabeledFrame(directory / f"{i:06d}_depth.bin", values * (1, -1, -1)) for i, values in enumerate(joints))


def _read_cvar_frames(recording: Recording) -> Iterator[LabeledFrame]:
    table, row_count = Table(recording.labels, 63), 0
    for name, uvz in iter_named_rows(table, 63):
        row_count += 1
        path = recording.labels.parent / name.rsplit("/", 1)[-1]
        yield LabeledFrame(path, recording.camera.unproject(uvz.reshape(21, 3)))
    _check_row_count(table, row_count)


def _read_icvl_frames(recording: Recording) -> Iterator[LabeledFrame]:
    for name, uvz in iter_named_rows(Table(recording.labels, 48), 48):
        # Deeper paths are rotated copies, which the paper excludes.
        if name.count("/") == 1:
            yield LabeledFrame(recording.labels.parent / "Depth" / name, recording.camera.unproject(uvz.reshape(16, 3)))


def _read_nyu_frames(recording: Recording) -> Iterator[LabeledFrame]:
    labels = recording.labels
    if labels.suffix.lower() == ".mat":
        rows = iter(_read_mat(labels, "joint_uvd")[0][:, NYU_JOINTS])
    else:
        rows = (values.reshape(14, 3) for values in iter_positional_rows(Table(labels, 42), 42))
    for number, uvz in enumerate(rows, 1):
        yield LabeledFrame(labels.parent / f"depth_1_{number:07d}.png", recording.camera.unproject(uvz))


def _load_custom_recording(name: str, labels: Path, root: Path, camera: Camera | None) -> Recording:
    candidates = (directory / "recording.json" for directory in labels.parents if directory.is_relative_to(root))
    path = next((path for path in candidates if path.exists()), labels.with_name("recording.json"))
    with add_error_context(path):
        try:
            fields: dict[str, Any] = dict(json.loads(path.read_text(encoding="utf-8-sig"))) if path.exists() else {}
        except (ValueError, TypeError) as error:
            raise InputError(f"expected a JSON object ({error})") from error
        if unknown := fields.keys() - {"camera", "skeleton", "hand", "depth_unit_mm", "simulated"}:
            raise InputError(f"unknown key {min(unknown)!r}; expected camera, skeleton, hand or depth_unit_mm")
        if camera is None:
            camera_spec = fields.get("camera")
            if camera_spec is None:
                raise InputError("the key `camera` is missing; add it, or pass `camera=`")
            text = ",".join(map(str, camera_spec)) if isinstance(camera_spec, list) else str(camera_spec)
            camera = Camera.parse(path.parent / text if (path.parent / text).is_file() else text)
        handedness = str(fields.get("hand", "right")).lower()
        if handedness not in HANDEDNESS_SIGNS:
            raise InputError(f"hand: expected right or left, got {handedness!r}")
        skeleton = Skeleton.from_spec(fields.get("skeleton", "mediapipe"))
        unit, simulated = fields.get("depth_unit_mm"), bool(fields.get("simulated"))
        if unit is not None and not (type(unit) in (int, float) and 0 < unit < np.inf):
            raise InputError(f"depth_unit_mm: expected a positive number, without quotes, got {unit!r}")
    return Recording("own", name, labels, camera, skeleton, _read_custom_frames, handedness, None, unit, simulated)


def _read_custom_frames(recording: Recording) -> Iterator[LabeledFrame]:
    columns = recording.skeleton.columns
    table = Table(recording.labels, len(columns))
    order, file_column = table.find_columns(columns), table.find_columns(["file"]) or [0]
    if order is None and len(table.first_row) != len(columns) + 1:
        raise InputError(
            f"{table.path}: expected a file name and {len(columns)} numbers in a row, got {len(table.first_row)} "
            "fields; state the skeleton in recording.json"
        )
    for name, values in iter_named_rows(table, len(columns), order, file_column[0]):
        yield LabeledFrame(recording.labels.parent / name, values.reshape(-1, 3))


def _filter_valid_frames(recordings: list[Recording], path: Path) -> list[Recording]:
    cells = _read_mat(path, "msra_valid")
    cell_indices = {
        f"P{subject}/{gesture}": (subject, index) for subject in range(9) for index, gesture in enumerate(MSRA_GESTURES)
    }

    def read_frames(recording: Recording, valid_mask: np.ndarray) -> Iterator[LabeledFrame]:
        frames = list(_read_msra_frames(recording))
        if len(frames) != len(valid_mask):
            raise InputError(
                f"{path}: lists {len(valid_mask)} frames for {recording.name}, which has {len(frames)}; "
                "the list fits only the release of MSRA15 with 76,375 frames"
            )
        return (frame for frame, valid in zip(frames, valid_mask, strict=True) if valid)

    if any(recording.layout != "msra" or recording.name not in cell_indices for recording in recordings):
        raise InputError(f"{path}: a list of valid frames applies only to MSRA15's directories P0 to P8")
    return [
        replace(recording, read_frames=partial(read_frames, valid_mask=cells[cell_indices[recording.name]].ravel()))
        for recording in recordings
    ]


def _read_mat(path: Path, variable: str) -> np.ndarray:
    from scipy.io import loadmat, matlab

    try:
        return loadmat(path, variable_names=[variable])[variable]
    except (KeyError, ValueError, OSError, IndexError, NotImplementedError, matlab.MatReadError) as error:
        raise InputError(f"{path}: expected a MATLAB 5 file with `{variable}`") from error
