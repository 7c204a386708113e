"""The container of ROS 1 and ROS 2 bags, through rosbags."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from tfedge.errors import InputError
from tfedge.io.file_types import FileType, get_file_type
from tfedge.lazy_imports import import_extra

_METADATA_NAME = "metadata.yaml"


class Bag:
    """An open bag. Messages are decoded with the standard definitions, as some writers embed invalid ones.

    Attributes:
        topics: rosbags' `TopicInfo` of each topic, by name.
    """

    def __init__(self, reader: Any, is_ros1: bool) -> None:
        self._reader, self._is_ros1, self.topics = reader, is_ros1, reader.topics

    def iter_records(self, topic: str) -> Iterator[tuple[int, bytes]]:
        """Yield the time of recording in nanoseconds, and the serialized message, of each record of `topic`."""
        if topic in self.topics:
            yield from (record[1:] for record in self._reader.messages(self.topics[topic].connections))

    def decode_message(self, topic: str, data: bytes) -> Any:
        """Return the message in `data`. Fields that its writer appended to the standard ones are ignored."""
        message_type, store = self.topics[topic].msgtype, self._typestore
        if not self._is_ros1:
            return store.deserialize_cdr(data, message_type)
        definition = store.get_msgdef(message_type)
        return definition.deserialize_ros1(data, 0, definition.cls, store)[0]

    @cached_property
    def _typestore(self) -> Any:
        from rosbags.typesys import Stores, get_typestore

        return get_typestore(Stores.ROS1_NOETIC if self._is_ros1 else Stores.ROS2_HUMBLE)


@contextmanager
def open_bag(path: Path, extra: str = "ros") -> Iterator[Bag]:
    """Yield the bag at `path`, and raise `InputError` for any failure to read it. `extra` is the one to install."""
    is_ros1 = path.suffix.lower() == ".bag" and not path.is_dir()
    module = import_extra("rosbags.rosbag1" if is_ros1 else "rosbags.rosbag2", extra, "a bag")
    try:
        with module.Reader(path if is_ros1 else _resolve_compressed_bag(path)) as reader:
            yield Bag(reader, is_ros1)
    except InputError:
        raise
    # rosbags propagates the exception types of its underlying libraries.
    except Exception as error:
        raise InputError(f"not a readable bag; it may be damaged or cut short ({str(error)[:200]})") from error


def is_bag_directory(path: Path) -> bool:
    """Return whether `path` is the directory of a ROS 2 bag."""
    return (path / _METADATA_NAME).is_file() and bool(_list_storage_files(path))


def _list_storage_files(directory: Path) -> list[Path]:
    return [path for path in directory.iterdir() if get_file_type(path) is FileType.RECORDING]


def _resolve_compressed_bag(path: Path) -> Path:
    """Return `path`, or its directory if that has no other storage file. Only the metadata states the compression."""
    if path.is_file() and (path.parent / _METADATA_NAME).is_file() and len(_list_storage_files(path.parent)) == 1:
        return path.parent if path.name.encode() in (path.parent / _METADATA_NAME).read_bytes() else path
    if path.suffix.lower() == ".zstd":
        raise InputError(f"a compressed bag is read through its {_METADATA_NAME}; give the directory that has both")
    return path
