"""The state of a server without its HTTP layer: the gallery, the doors, and the consumers of their decisions."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from tfedge.access_control.events import AccessEvent
from tfedge.access_control.match_hook import MatchHook
from tfedge.io.urls import redact_urls
from tfedge.palms.model import PalmModel, resolve_model_file
from tfedge.palms.recognizer import PalmRecognizer
from tfedge.server.config import ServerConfig
from tfedge.server.data_directory import DataDirectory
from tfedge.server.doors.display import OFFLINE_MESSAGE
from tfedge.server.doors.door import Door
from tfedge.server.event_bus import EventBus
from tfedge.server.mqtt import MqttPublisher
from tfedge.server.shared_gallery import SharedGallery

# Each check of a damaged gallery reads the file up to the damage.
_POLL_INTERVAL_S, _FAILED_GALLERY_POLL_INTERVAL_S = 0.2, 1.0
_SHUTDOWN_TIMEOUT_S = 5.0


class Site:
    """Owns the server's threads, which run inside a `with` block.

    Attributes:
        recognizer: The recognizer for uploads, which delays no door.
        search_executor, write_executor: One thread each, so that API traffic cannot take every core from the doors.
        stop: Set at shutdown.

    Raises:
        InputError: If the gallery, its key, the model or an `on_match` command is unusable.
    """

    def __init__(self, config: ServerConfig, directory: DataDirectory, stop: threading.Event) -> None:
        self.config, self.directory, self.events, self.stop = config, directory, EventBus(), stop
        commands = {name: door.on_match or config.on_match for name, door in config.doors.items()}
        self._hooks = {name: MatchHook(command) for name, command in commands.items() if command}
        self._publishers = {name: MqttPublisher(config.mqtt, name) for name in config.doors} if config.mqtt else {}
        key = directory.load_key()
        self.gallery = _open_gallery(config, directory, key)
        create_recognizer = partial(PalmRecognizer, config.model, self.gallery, key=key, device=config.device)
        self.recognizer = create_recognizer()
        self.doors = {
            name: Door(name, door_config, create_recognizer(), self._dispatch_decision, self.stop)
            for name, door_config in config.doors.items()
        }
        self.search_executor, self.write_executor = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> "Site":
        self.gallery.check_health()
        for publisher in self._publishers.values():
            publisher.start()
        targets: list[Callable[[], None]] = [self._monitor_gallery, self._monitor_doors]
        for door in self.doors.values():
            targets += [door.camera.read_frames, door.process_frames]
        # A camera's driver may block for ever, so the threads are daemons.
        self._threads = [threading.Thread(target=target, daemon=True) for target in targets]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop.set()
        deadline_s = time.monotonic() + _SHUTDOWN_TIMEOUT_S
        for thread in self._threads:
            thread.join(max(0.0, deadline_s - time.monotonic()))
        for executor in (self.search_executor, self.write_executor):
            executor.shutdown(cancel_futures=True)
        for publisher in self._publishers.values():
            publisher.close()
        for hook in self._hooks.values():
            hook.wait_for_processes()

    def get_door_status(self, door: Door) -> dict[str, Any]:
        """Return the fields of `schemas.DoorStatus`."""
        error, publisher = door.get_error() or self.gallery.get_error(), self._publishers.get(door.name)
        return {
            "name": door.name,
            "source": redact_urls(door.config.source),
            "available": error is None,
            "error": error,
            "camera": door.camera.get_state(),
            "has_depth": door.camera.has_depth,
            "requires_badge": door.policy.requires_badge,
            "mqtt_connected": publisher and publisher.is_connected,
            "frame_count": door.camera.frame_count,
            "processed_frame_count": door.processed_frame_count,
            "display": self.get_display_message(door),
        }

    def get_display_message(self, door: Door) -> dict[str, Any]:
        """Return the fields of `schemas.Display`."""
        is_available = not (door.get_error() or self.gallery.get_error())
        return (door.get_display_message() if is_available else OFFLINE_MESSAGE)._asdict()

    def _dispatch_decision(self, event: AccessEvent) -> None:
        if event["match"] and (hook := self._hooks.get(event["door"])):
            hook.start_process(event)
        if publisher := self._publishers.get(event["door"]):
            publisher.publish_decision(event)
        self.events.publish_event("decision", event)

    def _monitor_gallery(self) -> None:
        while not self.stop.wait(_FAILED_GALLERY_POLL_INTERVAL_S if self.gallery.get_error() else _POLL_INTERVAL_S):
            self.gallery.check_health()

    def _monitor_doors(self) -> None:
        previous_states: dict[str, tuple[bool, str]] = {}
        while not self.stop.wait(_POLL_INTERVAL_S):
            for name, door in self.doors.items():
                status = self.get_door_status(door)
                if (state := (status["available"], status["camera"])) != previous_states.get(name):
                    previous_states[name] = state
                    self.events.publish_event("door", status)
                    if publisher := self._publishers.get(name):
                        publisher.set_availability(status["available"])


def _open_gallery(config: ServerConfig, directory: DataDirectory, key: Path) -> SharedGallery:
    """Open the gallery, after creating it, encrypted and with nobody enrolled, at the first start."""
    path = directory.gallery_path
    # Opening the file first rolls back a creation that was killed.
    model = PalmModel(resolve_model_file(path, config.model, key))
    gallery = SharedGallery(path, model.metadata.model_id, key=key)
    if directory.needs_gallery():
        gallery.embed_model(model.build_gallery_model(model.metadata.modality or "photo"))
    return gallery
