"""Kills of `tfpalm serve` during enrolments, changes and removals."""

import io
import random
import threading
import time
from contextlib import suppress

import httpx
import numpy as np
from PIL import Image

from benchmarks.common.server_process import start_server
from tfpalm.simulation.hand_images import create_subject
from tfpalm.simulation.presentations import generate_video_frames

_SUBJECT_COUNT = 4


def check_server_kills(directory, kill_count=30):
    """Assert that each restart has every confirmed change, and the unconfirmed one wholly or not at all."""
    rng, photographs = random.Random(0), {}
    for index in range(_SUBJECT_COUNT):
        images = list(generate_video_frames(np.random.default_rng(0), [create_subject(2 * index, 77)], 1, 0))
        Image.fromarray(images[4]).save(jpeg := io.BytesIO(), "JPEG", quality=95)
        photographs[f"subject{index}"] = jpeg.getvalue()
    journal_path = directory / "data" / "gallery.db-journal"
    # The badge of each enrolled name, as confirmed, and as it would be after the request in flight.
    confirmed, pending, confirmed_count, journal_count = {}, {}, 0, 0
    for kill_index in range(kill_count + 1):
        with start_server(directory / "data") as server:
            client = server.client
            stored = {person["name"]: person["badge"] for person in client.get("/api/people").json()}
            assert stored in (confirmed, pending) and client.get("/healthz").is_success, (stored, confirmed, pending)
            confirmed = stored
            for name, jpeg in photographs.items() if kill_index == kill_count else ():
                assert client.post("/api/identify", files={"image": jpeg}).json()["match"] == (name in confirmed)
            if kill_index == kill_count:
                break
            # Most of a request's time is spent outside its transaction, so every second kill waits for one.
            delays_s = rng.uniform(0, 3), rng.uniform(0, 0.01)
            arguments = server.process, delays_s, journal_path if kill_index % 2 else None
            threading.Thread(target=_kill_process, args=arguments, daemon=True).start()
            with suppress(httpx.TransportError):
                while True:
                    name, badge = rng.choice(list(photographs)), str(rng.getrandbits(64))
                    pending = {**confirmed, name: badge}
                    if name not in confirmed:
                        fields, files = {"name": name, "badge": badge}, {"images": photographs[name]}
                        response = client.post("/api/people", data=fields, files=files)
                    elif rng.random() < 0.3:
                        response = client.patch(f"/api/people/{name}", json={"badge": badge})
                    else:
                        del pending[name]
                        response = client.delete(f"/api/people/{name}")
                    response.raise_for_status()
                    confirmed, confirmed_count = pending, confirmed_count + 1
        journal_count += journal_path.exists()
    print(f"server: {kill_count} kills, {journal_count} in a transaction; all {confirmed_count} confirmed changes kept")


def _kill_process(process, delays_s, journal_path):
    time.sleep(delays_s[0])
    if journal_path:
        while not journal_path.exists():
            time.sleep(0.001)
        time.sleep(delays_s[1])
    process.kill()
