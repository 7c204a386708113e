"""The HTTP API of a real server."""

import csv
import io
import json
import signal
import stat
import subprocess
from urllib.parse import quote

import httpx
import pytest
from PIL import Image

from benchmarks.common.server_process import subscribe_to_decisions, upload_photographs, wait_until
from helpers import BIN, parse_json_lines, run_command
from rtsp_server import serve_rtsp
from tfedge import Gallery
from tfedge.server.routes import pages

from .conftest import VIDEO_SUBJECT, get_door

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]


def identify_photograph(client, path):
    return client.post("/api/identify", files={"image": (path.name, path.read_bytes())})


def test_every_route_refuses_a_missing_wrong_or_other_token(server):
    paths = server.client.get("/openapi.json").json()["paths"]
    routes = {(method.upper(), path) for path, methods in paths.items() for method in methods}
    routes |= {("GET", path) for path in ("/openapi.json", "/unknown", *(route.path for route in pages.router.routes))}
    routes -= {("GET", "/healthz"), ("POST", "/api/login"), ("GET", "/login"), ("GET", "/login/{file_name}")}
    assert len(routes) > 20
    tokens = server.client.get("/api/doors/front/tokens").json()
    with httpx.Client(base_url=server.url, trust_env=False) as client:
        for method, template in routes:
            path = template.format(door="back", name="ada", file_name="main.js")
            assert client.request(method, path).status_code == (303 if path == "/" else 401), path
            for token, status in ((server.token[:-1], 401), (tokens["display"], 403), (tokens["reader"], 403)):
                assert client.request(method, path, headers={"Authorization": f"Bearer {token}"}).status_code == status
        client.headers["Authorization"] = f"Bearer {tokens['display']}"
        assert client.get("/display/front").status_code == 200
        assert client.get("/api/doors/front/preview").status_code == 403
        assert client.post("/api/doors/front/badge", json={"badge": "1"}).status_code == 403


def test_api_and_commands_share_the_encrypted_gallery(server, get_photos, tmp_path):
    client, directory, name = server.client, server.data_directory, "=Zoë/<b>;@x"
    options = "--gallery", directory / "gallery.db", "--key", directory / "gallery.key", "--json"
    *photos, probe = get_photos(2)
    assert upload_photographs(client, name, *photos, badge="7", doors=["lab"]).json() == {"name": name, "scans": 2}
    (expected,) = parse_json_lines(run_command("tfpalm", "identify", probe, *options))
    assert identify_photograph(client, probe).json() == pytest.approx({**expected, "scan": probe.name}, abs=1e-4)
    assert expected["name"] == name

    for fields, status, code in (
        ({"name": name}, 409, "already_enrolled"),
        ({"name": "bob", "badge": "7"}, 409, "duplicate_badge"),
        ({"name": "bob"}, 409, "duplicate_palm"),
        ({"name": "bob", "add": True}, 404, "not_enrolled"),
        ({"name": "bob", "door": "lab"}, 422, "bad_input"),
        ({"name": ".."}, 422, "bad_input"),
    ):
        response = upload_photographs(client, fields.pop("name"), probe, **fields)
        assert (response.status_code, response.json()["code"]) == (status, code)
    Image.new("L", (64, 64)).save(tmp_path / "black.png")
    (tmp_path / "notes.jpg").write_text("%!PS-Adobe-3.0 EPSF-3.0")
    codes = [identify_photograph(client, tmp_path / file).json()["code"] for file in ("black.png", "notes.jpg")]
    assert codes[0] in ("no_hand", "too_dark") and codes[1] == "bad_input"

    person = client.patch(f"/api/people/{quote(name, safe='')}", json={"until": "2026-01-02"}).json()
    assert (person["expired"], person["badge"], person["doors"]) == (True, "7", ["lab"])
    upload_photographs(client, name, get_photos(3)[0], add=True).raise_for_status()
    person |= {"palms": ["left", "right"], "scans": 3}
    assert client.get("/api/people", params={"search": "ZOE"}).json() == [person]
    exported = client.get("/api/log.csv", params={"name": "zoe", "event": "enrolled"}).content.decode("utf-8-sig")
    assert [row["name"] for row in csv.DictReader(io.StringIO(exported))] == ["'=Zoë/<b>;'@x"] * 2
    assert client.get("/api/log", params={"before": "2026-01-01T00:00:00Z"}).json() == []

    (tmp_path / "backup.db").write_bytes(client.get("/api/backup").content)
    assert run_command("tfpalm", "remove", name, *options).exit_code == 0
    assert client.get("/api/people").json() == [] and not identify_photograph(client, probe).json()["match"]
    assert run_command("tfpalm", "restore", tmp_path / "backup.db", *options).exit_code == 0
    assert client.get("/api/people").json() == [person]
    assert {stat.S_IMODE(path.stat().st_mode) for path in directory.iterdir()} == {0o600}
    assert not list(directory.glob(".*"))
    with pytest.raises(ValueError, match="is encrypted"):
        Gallery(directory / "gallery.db").contents()


def test_door_without_depth_opens_only_for_a_badge_and_its_palm(server, cameras, get_photos, site_directory):
    client = server.client
    upload_photographs(client, "ada", *get_photos(VIDEO_SUBJECT), badge="0042").raise_for_status()
    reader_headers = {"Authorization": f"Bearer {client.get('/api/doors/back/tokens').json()['reader']}"}
    cameras.connect_video("back", "presentation")
    with subscribe_to_decisions(client) as decisions:
        assert next(decisions)["code"] == "badge_required"
        assert client.post("/api/doors/back/badge", json={"badge": 42}, headers=reader_headers).status_code == 404
        assert next(event for event in decisions if event["badge_checked"])["code"] == "unknown_badge"
        assert client.post("/api/doors/back/badge", json={"badge": "0042"}, headers=reader_headers).status_code == 202
        event = next(event for event in decisions if event["badge_checked"])
    assert (event["name"], event["door"]) == ("ada", "back")
    hook_path = site_directory / "matches.jsonl"
    wait_until(lambda: hook_path.exists() and json.dumps(event) in hook_path.read_text())
    assert client.get("/api/log", params={"door": "back", "event": "admitted"}).json()[0]["name"] == "ada"


def test_closed_connection_cancels_an_enrollment(server, cameras):
    cameras.connect_video("front", "empty")
    wait_until(lambda: get_door(server, "front")["available"])
    with pytest.raises(httpx.ReadTimeout):
        server.client.post("/api/doors/front/enrollment", json={"name": "ada"}, timeout=httpx.Timeout(60, read=1))
    with subscribe_to_decisions(server.client) as decisions:
        cameras.connect_video("front", "presentation")
        assert next(decisions)["code"] == "no_match" and server.client.get("/api/people").json() == []


def test_health_follows_the_cameras_and_the_gallery(server, cameras, subscriber, rtsp_port, tmp_path):
    def wait_for_health(**expected):
        status_code = 200 if all(expected.values()) else 503
        body = {"status": "ok" if status_code == 200 else "failing", **expected}
        wait_until(lambda: (reply := server.client.get("/healthz")).status_code == status_code and reply.json() == body)

    Image.new("RGB", (64, 64), "gray").save(tmp_path / "scene.jpg")
    gallery_path = server.data_directory / "gallery.db"
    with serve_rtsp(tmp_path / "scene.jpg", rtsp_port) as (rtsp_process, _):
        for door_name in ("front", "back"):
            cameras.connect_video(door_name, "empty")
        wait_for_health(gallery=True, cameras=True)
        assert Image.open(io.BytesIO(server.client.get("/api/doors/lab/preview").content)).size == (64, 64)

        gallery_path.rename(tmp_path / "gallery.db")
        wait_for_health(gallery=False, cameras=True)
        (tmp_path / "gallery.db").rename(gallery_path)
        wait_until(lambda: subscriber.get_payloads("tfpalm/lab/availability")[-1:] == ["online"])

        rtsp_process.send_signal(signal.SIGSTOP)
        wait_for_health(gallery=True, cameras=False)
        frame_count = get_door(server, "front")["processed_frame_count"]
        wait_until(lambda: get_door(server, "front")["processed_frame_count"] > frame_count + 3)
        wait_until(lambda: subscriber.get_payloads("tfpalm/lab/availability")[-1:] == ["offline"])
        wait_until(lambda: not get_door(server, "lab")["available"])
        assert server.client.get("/api/doors/lab/preview").status_code == 409
    assert "w0rd" not in server.client.get("/api/doors").text


def test_schemathesis_finds_no_server_error(server, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(
        'phases.coverage.unexpected-methods = []\nparameters."path.door" = "back"\n'
    )
    # The forwarded address keeps its failed logins from locking out the browser tests.
    headers = f"--header=Authorization: Bearer {server.token}", "--header=X-Forwarded-For: 127.0.0.2"
    options = "--checks=not_a_server_error", "--phases=coverage,fuzzing", "--max-examples=5", "--seed=0"
    # The event streams never end. The health check has no input, and is 503 while these cameras are disconnected.
    argv = [BIN / "schemathesis", "run", f"{server.url}/openapi.json", "--exclude-path-regex=(events|healthz)$"]
    result = subprocess.run([*argv, *headers, *options], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
