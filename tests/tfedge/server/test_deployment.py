"""The certificate, settings and systemd unit of docs/jetson.md."""

import re
import shlex
import shutil
import ssl
import subprocess

import pytest

from benchmarks.common.server_process import start_server
from helpers import BIN, ROOT, require_program

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]


def test_documented_unit_is_valid_and_serves_https(cameras, tmp_path):
    require_program(shutil.which("systemd-analyze") and shutil.which("openssl"), "systemd and openssl")
    page = (ROOT / "docs" / "jetson.md").read_text()
    substitutions = {
        "/opt/tfhand/bin": BIN,
        "/etc/tfpalm": tmp_path,
        "/var/lib/tfpalm": tmp_path / "data",
        "0.0.0.0": "127.0.0.1",
        "DNS:$(hostname).local": "IP:127.0.0.1",
    }
    for deployed_value, test_value in substitutions.items():
        page = page.replace(deployed_value, str(test_value))
    page = re.sub(r'source = ".*"', f'source = "{cameras.directory}/empty.mp4"', page)
    (unit,) = re.findall(r"```ini\n(.*?)```", page, re.DOTALL)
    (unit_path := tmp_path / "tfpalm.service").write_text(unit)
    verification = subprocess.run(["systemd-analyze", "verify", unit_path], capture_output=True, text=True)
    assert verification.returncode == 0 and "tfpalm.service" not in verification.stderr, verification.stderr

    subprocess.run(shlex.split(re.search(r"openssl req.*", page.replace("\\\n", " "))[0]), check=True)
    (tmp_path / "site.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    arguments = shlex.split(re.search(r"ExecStart=\S+ serve (.*)", unit)[1])
    context = ssl.create_default_context(cafile=tmp_path / "tls.crt")
    with start_server(tmp_path / "data", *arguments, verify=context) as server:
        assert [door["name"] for door in server.client.get("/api/doors").json()] == ["front", "back"]
        assert "Secure" in server.client.post("/api/login", json={"token": server.token}).headers["set-cookie"]
    assert server.url.startswith("https://") and server.process.returncode == 0
