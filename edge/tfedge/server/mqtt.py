"""Publication of a door's decisions and availability over MQTT, with Home Assistant's discovery."""

import json
import logging
import socket
import struct
import sys
import threading
from typing import Any

from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from tfedge.access_control.events import AccessEvent
from tfedge.errors import InputError
from tfedge.server.config import MqttConfig

_KEEPALIVE_S, _MAX_RECONNECT_DELAY_S = 5, 5
# A decision is discarded, by the kernel and then by the broker, if it cannot be passed on within this time.
_DECISION_EXPIRY_S = 2
log = logging.getLogger(__name__)


class MqttPublisher:
    """The connection of one door. A connection has one will, so the broker can mark each door offline by itself.

    Raises:
        InputError: If `config.ca_file` cannot be loaded.
    """

    def __init__(self, config: MqttConfig, door_name: str) -> None:
        self._config, self._door_name, self._topic = config, door_name, f"{config.prefix}/{door_name}"
        self._uses_tls = config.tls or config.ca_file is not None
        self._lock, self._is_available, self._is_connected, self._has_warned = threading.RLock(), False, False, False
        # The broker assigns the client ID, so two servers cannot disconnect each other.
        client = self._client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5)
        client.username_pw_set(config.username, config.password)
        if self._uses_tls:
            try:
                client.tls_set(config.ca_file)
            except OSError as error:
                raise InputError(f"mqtt.ca_file: cannot load {config.ca_file} ({error})") from error
        client.will_set(f"{self._topic}/availability", "offline", retain=True)
        client.reconnect_delay_set(1, _MAX_RECONNECT_DELAY_S)
        client.on_socket_open, client.on_connect = _limit_delivery_delay, self._handle_connect
        client.on_connect_fail = lambda *_: self._handle_failure("cannot connect")
        client.on_disconnect = lambda *_: self._handle_failure("the connection was lost")

    @property
    def is_connected(self) -> bool:
        return self._is_connected

    def start(self) -> None:
        """Connect in the background, and reconnect whenever the connection is lost."""
        port = self._config.port or (8883 if self._uses_tls else 1883)
        self._client.connect_async(self._config.host, port, _KEEPALIVE_S, clean_start=True)
        self._client.loop_start()

    def close(self) -> None:
        self._has_warned = True
        # The broker then publishes the will, whether it receives this packet or only the connection's reset.
        self._client.disconnect(ReasonCode(PacketTypes.DISCONNECT, "Disconnect with will message"))
        self._client.loop_stop()

    def publish_decision(self, event: AccessEvent) -> None:
        """Publish `event` at most once: with QoS 0, not retained, and not at all while disconnected."""
        properties = Properties(PacketTypes.PUBLISH)
        properties.MessageExpiryInterval = _DECISION_EXPIRY_S
        payload = json.dumps({"event_type": "accepted" if event["match"] else "rejected", **event})
        with self._lock:
            if self._is_connected:
                self._client.publish(f"{self._topic}/decision", payload, properties=properties)

    def set_availability(self, is_available: bool) -> None:
        with self._lock:
            if is_available != self._is_available:
                self._is_available = is_available
                self._publish_availability()

    def _publish_availability(self) -> None:
        if self._is_connected:
            payload = "online" if self._is_available else "offline"
            self._client.publish(f"{self._topic}/availability", payload, retain=True)

    def _handle_connect(self, client: Client, userdata: Any, flags: Any, reason_code: Any, properties: Any) -> None:
        if reason_code.is_failure:
            self._handle_failure(f"the broker refused the connection ({reason_code})")
            return
        with self._lock:
            self._is_connected, self._has_warned = True, False
            if self._config.discovery:
                for topic, entity in self._build_discovery_messages().items():
                    client.publish(topic, json.dumps(entity), retain=True)
            self._publish_availability()

    def _handle_failure(self, cause: str) -> None:
        with self._lock:
            self._is_connected = False
        if not self._has_warned:
            log.warning("door %s: MQTT broker %s: %s; retrying", self._door_name, self._config.host, cause)
        self._has_warned = True

    def _build_discovery_messages(self) -> dict[str, dict[str, Any]]:
        """Return the configuration of an event entity and a connectivity sensor, by topic."""
        device_id, availability_topic = self._topic.replace("/", "_"), f"{self._topic}/availability"
        device = {"identifiers": [device_id], "name": f"Door {self._door_name}", "model": "tfpalm serve"}
        entities: dict[tuple[str, str], dict[str, Any]] = {
            ("event", "decision"): {
                "name": "Palm",
                "state_topic": f"{self._topic}/decision",
                "event_types": ["accepted", "rejected"],
                "availability_topic": availability_topic,
            },
            ("binary_sensor", "availability"): {
                "name": "Reader",
                "state_topic": availability_topic,
                "device_class": "connectivity",
                "payload_on": "online",
                "payload_off": "offline",
            },
        }
        return {
            f"{self._config.discovery_prefix}/{component}/{device_id}/{object_id}/config": {
                **entity,
                "unique_id": f"{device_id}_{object_id}",
                "device": device,
            }
            for (component, object_id), entity in entities.items()
        }


def _limit_delivery_delay(client: Client, userdata: Any, connection: Any) -> None:
    """Stop TCP from retransmitting a decision after an outage of the network, or after the socket is closed."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    linger = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    if sys.platform == "linux":
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * _DECISION_EXPIRY_S)
