"""Sessions, cross-site requests and limits, on an application in this process."""

import asyncio
import io
import tempfile
import threading

import httpx
import pytest
from PIL import Image

from tfedge.server.app import create_app
from tfedge.server.config import ServerConfig
from tfedge.server.data_directory import DataDirectory
from tfedge.server.site import Site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return Site(ServerConfig(), DataDirectory(tmp_path_factory.mktemp("data")), threading.Event())


@pytest.fixture
def token(site):
    return site.directory.load_admin_token()


@pytest.fixture
def create_client(site, monkeypatch):
    def create_test_client(peer="127.0.0.1", **settings):
        monkeypatch.setattr(site, "config", ServerConfig(**settings))
        asgi_transport = httpx.ASGITransport(create_app(site), client=(peer, 1))

        async def send_request(request):
            response = await asgi_transport.handle_async_request(request)
            return httpx.Response(response.status_code, headers=response.headers, content=await response.aread())

        transport = httpx.MockTransport(lambda request: asyncio.run(send_request(request)))
        return httpx.Client(base_url="http://localhost", transport=transport)

    return create_test_client


def test_session_refuses_cross_site_requests_and_ends_at_logout(create_client, token):
    client, own_header = create_client(), {"X-Requested-With": "fetch"}
    cookie = client.post("/api/login", json={"token": token}).headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie and token not in cookie
    for headers in ({}, {**own_header, "Origin": "http://localhost:81"}, {**own_header, "Sec-Fetch-Site": "same-site"}):
        assert client.post("/api/logout", headers=headers).status_code == 403
    assert client.get("/api/people", headers={"Host": "rebound.example"}).status_code == 403
    assert "frame-ancestors 'none'" in client.get("/").raise_for_status().headers["content-security-policy"]
    assert client.post("/api/logout", headers={**own_header, "Origin": "http://localhost"}).status_code == 204
    assert client.get("/api/people", headers={"Cookie": cookie.split(";")[0]}).status_code == 401


def test_session_expires(create_client, token):
    client = create_client(session_hours=1e-12)
    client.post("/api/login", json={"token": token}).raise_for_status()
    assert client.get("/api/people").status_code == 401


def test_failed_logins_and_requests_are_limited(create_client, token):
    client = create_client()
    statuses = [client.post("/api/login", json={"token": attempt}).status_code for attempt in [*"abcde", token]]
    assert statuses == [*[401] * 5, 429]
    client = create_client(max_requests_per_s=1)
    assert any(client.get("/api/doors").status_code == 429 for _ in range(100))
    assert client.get("/api/doors", headers={"Authorization": f"Bearer {token}"}).status_code == 200


def test_uploads_are_limited_and_stay_in_memory(create_client, token, monkeypatch):
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "rollover", lambda self: pytest.fail("written to disk"))
    client = create_client(max_upload_mb=3)
    assert client.post("/api/login", json={"token": "x" * 2**17}).status_code == 413
    client.headers["Authorization"] = f"Bearer {token}"
    statuses = [client.post("/api/identify", files={"image": bytes(size)}).status_code for size in (2**21, 2**22)]
    assert statuses == [422, 413]
    assert client.post("/api/login", content=iter([bytes(2**17)])).status_code == 413


def test_small_upload_with_too_many_pixels_is_refused(create_client, token):
    Image.new("1", (9000, 8000)).save(png := io.BytesIO(), "PNG")
    response = create_client().post(
        "/api/identify", files={"image": ("huge.png", png.getvalue())}, headers={"Authorization": f"Bearer {token}"}
    )
    assert response.status_code == 422 and "huge.png: 72,000,000 pixels is over" in response.json()["error"]


def test_only_a_stated_proxy_may_connect_without_a_certificate(create_client, token):
    assert create_client("192.0.2.9", proxies=["192.0.2.1"]).get("/healthz").status_code == 403
    client = create_client("192.0.2.1", proxies=["192.0.2.1"])
    response = client.post("/api/login", json={"token": token}, headers={"X-Forwarded-Proto": "https"})
    assert "Secure" in response.headers["set-cookie"]
