"""GStreamer's RTSP server on loopback. Run as a script, by the system's Python, this module is the server."""

import subprocess
import sys
from contextlib import contextmanager

SYSTEM_PYTHON = "/usr/bin/python3"
USER, PASSWORD = "admin", "s3cr@t:w0rd"


@contextmanager
def serve_rtsp(jpeg_path, port=0):
    """Stream the JPEG at `jpeg_path` at 15 frames a second, and yield the server's process and its URL.

    The URL includes `USER` and `PASSWORD`, which the server requires. The image's sides must be multiples of 8.
    """
    from helpers import require_program

    with subprocess.Popen([SYSTEM_PYTHON, "-I", __file__, jpeg_path, str(port)], stdout=subprocess.PIPE) as server:
        try:
            port = server.stdout.readline().decode().strip()
            require_program(bool(port), "python3-gi, gir1.2-gst-rtsp-server-1.0 and GStreamer's base and good plugins")
            yield server, f"rtsp://{USER}:{PASSWORD}@127.0.0.1:{port}/stream"
        finally:
            server.kill()


def run_server(jpeg_path, port):
    import gi

    gi.require_version("GstRtspServer", "1.0")
    from gi.repository import GLib, Gst, GstRtspServer

    Gst.init(None)
    factory = GstRtspServer.RTSPMediaFactory()
    factory.set_launch(
        f'( filesrc location="{jpeg_path}" ! jpegdec ! imagefreeze is-live=true ! videoconvert'
        " ! video/x-raw,format=I420,framerate=15/1 ! jpegenc quality=95 ! rtpjpegpay name=pay0 )"
    )
    permissions = GstRtspServer.RTSPPermissions()
    for permission in ("media.factory.access", "media.factory.construct"):
        permissions.add_permission_for_role("viewer", permission, True)
    factory.set_permissions(permissions)
    token, auth = GstRtspServer.RTSPToken(), GstRtspServer.RTSPAuth()
    token.set_string("media.factory.role", "viewer")
    auth.add_basic(GstRtspServer.RTSPAuth.make_basic(USER, PASSWORD), token)
    server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
    server.set_auth(auth)
    server.get_mount_points().add_factory("/stream", factory)
    server.attach(None)
    print(server.get_bound_port(), flush=True)
    GLib.MainLoop().run()


if __name__ == "__main__":
    run_server(*sys.argv[1:])
