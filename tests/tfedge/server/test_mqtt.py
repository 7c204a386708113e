"""MQTT, against a real mosquitto."""

import json
from contextlib import closing

import pytest

from benchmarks.common.server_process import wait_until
from tfedge.server.config import MqttConfig
from tfedge.server.mqtt import MqttPublisher

from .conftest import Broker, Subscriber, reserve_port

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]


def test_match_is_neither_retained_nor_delivered_after_a_reconnection(tmp_path, monkeypatch):
    with reserve_port() as reservation, closing(Broker(tmp_path, reservation.getsockname()[1])) as broker:
        broker.start()
        with closing(MqttPublisher(MqttConfig("127.0.0.1", broker.port), "front")) as publisher:
            publisher.start()
            publisher.set_availability(True)
            wait_until(lambda: publisher.is_connected)
            # The publisher may reconnect only after the subscriber has, which would otherwise miss a late message.
            reconnect = publisher._client.reconnect
            subscribers = []
            monkeypatch.setattr(publisher._client, "reconnect", lambda: wait_until(lambda: subscribers) and reconnect())
            broker.close()
            publisher.publish_decision({"match": True, "name": "before the loss was noticed"})
            wait_until(lambda: not publisher.is_connected)
            publisher.publish_decision({"match": True, "name": "while disconnected"})
            broker.start()
            with closing(Subscriber(broker)) as subscriber:
                subscribers.append(subscriber)
                wait_until(lambda: publisher.is_connected)
                publisher.publish_decision({"match": True, "name": "a/#"})
                assert wait_until(lambda: subscriber.get_decisions("front")) == [
                    {"event_type": "accepted", "match": True, "name": "a/#"}
                ]
                assert subscriber.get_payloads("tfpalm/front/availability") == ["online"]

        with closing(Subscriber(broker)) as subscriber:
            wait_until(lambda: subscriber.get_payloads("tfpalm/front/availability")[-1:] == ["offline"])
            discovery_topic = "homeassistant/event/tfpalm_front/decision/config"
            (entity,) = map(json.loads, wait_until(lambda: subscriber.get_payloads(discovery_topic)))
            assert entity["state_topic"] == "tfpalm/front/decision" and not subscriber.get_decisions("front")
