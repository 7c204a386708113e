"""Predictions as standard ROS 2 messages in an MCAP file, in meters and radians."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tfedge.hands.hand import HANDEDNESS_SIGNS, Hand
from tfedge.hands.rigid.joint_poses import compute_joint_rotations, to_quaternions
from tfedge.hands.skeleton import SKELETONS
from tfedge.io.files import atomic_write
from tfedge.lazy_imports import import_extra
from tfhand.outputs.timeline import Timeline
from tfhand.prediction import Prediction

# The name that the RealSense and Orbbec drivers give the frame with x right, y down and z forward.
_CAMERA_FRAME = "camera_depth_optical_frame"
_SKELETON = SKELETONS["mediapipe"]
_BAG_VERSION = 8


@contextmanager
def open_mcap_writer(path: Path) -> Iterator[Callable[[Prediction], None]]:
    """Yield a function that writes `/tf`, and each hand's `/hands/NAME/poses` and `/hands/NAME/joint_states`."""
    rosbag2 = import_extra("rosbags.rosbag2", "ros", "an MCAP file")
    # rosbags writes a directory, whose MCAP file is complete without the rest.
    with atomic_write(path) as temporary_path, tempfile.TemporaryDirectory() as directory:
        temporary_path.touch()
        bag_directory = Path(directory, "hands")
        with rosbag2.Writer(bag_directory, version=_BAG_VERSION, storage_plugin=rosbag2.StoragePlugin.MCAP) as writer:
            yield _MessageWriter(writer).write_prediction
        shutil.copyfile(bag_directory / "hands.mcap", temporary_path)


class _MessageWriter:
    """Converts predictions to messages, and writes those with a rosbags `writer`."""

    def __init__(self, writer: Any) -> None:
        from rosbags.typesys import Stores, get_typestore

        self._writer, self._typestore, self._timeline = writer, get_typestore(Stores.ROS2_HUMBLE), Timeline()
        self._connections: dict[str, Any] = {}
        self._previous_names: list[str] = []

    def write_prediction(self, prediction: Prediction) -> None:
        time_s, hands = self._timeline.add_prediction(prediction)
        time_ns = round(time_s * 1e9)
        stamp = self._create_message("builtin_interfaces/Time", *divmod(time_ns, 10**9))
        header, transforms = self._create_message("std_msgs/Header", stamp, _CAMERA_FRAME), []
        for name, hand in hands.items():
            joints_mm = hand.joints[hand.skeleton.mediapipe_order].astype(float)
            positions_m, rotations = joints_mm / 1000, compute_joint_rotations(joints_mm, HANDEDNESS_SIGNS[hand.side])
            transforms += self._create_transforms(name, header, positions_m, rotations)
            poses = self._create_poses("geometry_msgs/Pose", "geometry_msgs/Point", positions_m, rotations)
            self._write_poses(name, time_ns, header, poses)
            self._write_message(f"/hands/{name}/joint_states", time_ns, self._create_joint_state(header, hand))
        # A viewer shows a topic's last message until the next, so an empty one clears a lost hand.
        for name in self._previous_names:
            if name not in hands:
                self._write_poses(name, time_ns, header, [])
        self._write_message("/tf", time_ns, self._create_message("tf2_msgs/TFMessage", transforms))
        self._previous_names = list(hands)

    def _create_transforms(self, name: str, header: Any, positions_m: np.ndarray, rotations: np.ndarray) -> list[Any]:
        """Return each joint's transform from its parent joint, and the wrist's from the camera."""
        # The camera is appended, so that the wrist's parent index of -1 selects it.
        parents = list(_SKELETON.parents)
        frame_ids = [*(f"{name}_{joint_name}" for joint_name in _SKELETON.names), _CAMERA_FRAME]
        to_parents = np.concatenate([rotations, np.eye(3)[None]])[parents].swapaxes(1, 2)
        offsets_m = positions_m - np.vstack([positions_m, np.zeros(3)])[parents]
        translations_m = (to_parents @ offsets_m[..., None])[..., 0]
        transforms = self._create_poses(
            "geometry_msgs/Transform", "geometry_msgs/Vector3", translations_m, to_parents @ rotations
        )
        headers = [self._create_message("std_msgs/Header", header.stamp, frame_ids[parent]) for parent in parents]
        return [
            self._create_message("geometry_msgs/TransformStamped", *fields)
            for fields in zip(headers, frame_ids[:-1], transforms, strict=True)
        ]

    def _create_poses(self, pose_type: str, vector_type: str, vectors: np.ndarray, rotations: np.ndarray) -> list[Any]:
        create = self._create_message
        return [
            create(pose_type, create(vector_type, *vector), create("geometry_msgs/Quaternion", *quaternion))
            for vector, quaternion in zip(vectors.tolist(), to_quaternions(rotations).tolist(), strict=True)
        ]

    def _create_joint_state(self, header: Any, hand: Hand) -> Any:
        angles_deg = hand.joint_angles_deg
        assert angles_deg
        positions, unknown = np.radians(list(angles_deg.values())), np.empty(0)
        return self._create_message("sensor_msgs/JointState", header, list(angles_deg), positions, unknown, unknown)

    def _create_message(self, type_name: str, *fields: Any) -> Any:
        message_class: Any = self._typestore.types[type_name.replace("/", "/msg/")]
        return message_class(*fields)

    def _write_poses(self, name: str, time_ns: int, header: Any, poses: list[Any]) -> None:
        message = self._create_message("geometry_msgs/PoseArray", header, poses)
        self._write_message(f"/hands/{name}/poses", time_ns, message)

    def _write_message(self, topic: str, time_ns: int, message: Any) -> None:
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(
                topic, message.__msgtype__, typestore=self._typestore
            )
        data = self._typestore.serialize_cdr(message, message.__msgtype__)
        self._writer.write(self._connections[topic], time_ns, data)
