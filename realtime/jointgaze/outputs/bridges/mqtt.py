"""Publishes events to an MQTT broker, under PREFIX/SOURCE/TYPE."""

import logging
import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from jointgaze.errors import JointgazeError, optional
from jointgaze.messages import SourceChange, to_json
from jointgaze.pipeline.step import Step

log = logging.getLogger(__name__)

MAX_BACKLOG = 2000
KEEPALIVE_SECONDS = 10
CLOSE_SECONDS = 0.5


class Mqtt:
    def __init__(self, url: str) -> None:
        self._paho = paho = optional("paho.mqtt.client", "robot")
        try:
            place = urlsplit(url)
            host, port = (
                place.hostname or "",
                place.port or (8883 if place.scheme == "mqtts" else 1883),
            )
        except ValueError:
            raise JointgazeError("mqtt is not a valid URL; percent-encode its password") from None
        if "@" in url.partition(place.netloc)[2] or not host:
            raise JointgazeError("mqtt is not a valid URL; percent-encode its password")
        self._prefix = re.sub("[#+]", "_", unquote(place.path).strip("/")) or "jointgaze"
        self._label = f"the broker at {host}:{port}"
        self._troubled = self._dropping = False
        self._client = client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        if place.username:
            client.username_pw_set(unquote(place.username), unquote(place.password or ""))
        if place.scheme == "mqtts":
            client.tls_set()
        client.will_set(f"{self._prefix}/availability", "offline", qos=1, retain=True)
        client.max_queued_messages_set(MAX_BACKLOG)
        client.reconnect_delay_set(1, 8)
        client.on_connect = self._connected
        client.on_connect_fail = lambda *_: self._trouble("cannot be reached")
        client.connect_async(host, port, KEEPALIVE_SECONDS)
        client.loop_start()

    def write(self, step: Step) -> None:
        for event in step.events:
            level = re.sub(r"[#+/\x00-\x1f\x7f-\x9f]", "_", event.source)
            topic, text = f"{self._prefix}/{level}/{event.type}", to_json(event)
            sent = self._client.publish(topic, text, qos=1, retain=isinstance(event, SourceChange))
            dropping = sent.rc == self._paho.MQTT_ERR_QUEUE_SIZE
            if dropping and not self._dropping:
                log.warning(
                    "%s is %d messages behind, so new ones are dropped", self._label, MAX_BACKLOG
                )
            self._dropping = dropping

    def close(self) -> None:
        last = self._client.publish(f"{self._prefix}/availability", "offline", qos=1, retain=True)
        with suppress(RuntimeError, ValueError):  # it is not connected, so the will has spoken
            last.wait_for_publish(CLOSE_SECONDS)
        # Its thread ends by itself, and is not waited for, since it may be stuck connecting.
        self._client.disconnect()

    def _connected(self, client: Any, _: object, flags: object, reason: Any, more: object) -> None:
        if reason.is_failure:
            self._trouble(f"refuses: {reason}")
            return
        self._troubled = False
        client.publish(f"{self._prefix}/availability", "online", retain=True)

    def _trouble(self, what: str) -> None:
        if not self._troubled:
            log.warning("%s %s; it will be retried", self._label, what)
        self._troubled = True
