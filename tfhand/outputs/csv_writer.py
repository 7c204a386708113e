"""Predictions as CSV."""

import csv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfedge.hands.rigid.forward_kinematics import JOINT_ANGLE_NAMES
from tfedge.hands.skeleton import Skeleton
from tfedge.io.files import atomic_write
from tfhand.prediction import Prediction

_COLUMNS = ("id", "side", "score", "gesture", "fingers", "pinch_mm")


@contextmanager
def open_csv_writer(path: Path, skeleton: Skeleton) -> Iterator[Callable[[Prediction], None]]:
    """Yield a function that writes one CSV row per hand to `path`."""
    with (
        atomic_write(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        confidence_columns = [f"{name}_confidence" for name in skeleton.names]
        angle_columns = [] if skeleton.mediapipe_order is None else [f"{name}_deg" for name in JOINT_ANGLE_NAMES]
        writer.writerow(["frame", "time_s", *_COLUMNS, *skeleton.columns, *confidence_columns, *angle_columns])

        def write_prediction(prediction: Prediction) -> None:
            name = prediction.frame.name
            # Prevent CSV injection: a spreadsheet would evaluate a name that starts like a formula.
            name = f"./{name}" if name.lstrip()[:1] in "=+-@" else name
            for hand in prediction.hands:
                fields: dict[str, Any] = hand.to_json() | {"fingers": " ".join(hand.fingers)}
                row = [name, prediction.frame.time_s, *(fields[column] for column in _COLUMNS)]
                row += [value for joint in fields["joints"] for value in joint]
                writer.writerow([*row, *fields["confidence"], *(fields["joint_angles_deg"] or {}).values()])

        yield write_prediction
