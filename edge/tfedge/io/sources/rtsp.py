"""Network cameras, through PyAV."""

import threading
import time
from collections.abc import Generator
from contextlib import closing, suppress
from typing import Any
from urllib.parse import urlsplit

from tfedge.errors import InputError
from tfedge.io.frames import Frame
from tfedge.io.sources import live
from tfedge.lazy_imports import import_extra

# UDP loses packets, which smears the image until the next keyframe. The session description names the codec, so
# probing would only delay the first frame.
_OPTIONS = {"rtsp_transport": "tcp", "allowed_media_types": "video", "probesize": "32"}


def read_rtsp_frames(url: str, stop: threading.Event) -> live.FrameStream:
    """Yield the latest frame of the stream at `url` until `stop` is set. No error contains `url`."""
    url = _normalize_url(url)
    av = import_extra("av", "video", "an RTSP camera")
    with closing(live.drop_stale_frames(_decode_stream(av, url), stop)) as frames:
        # Every frame must be decoded, as later ones refer to it, but only those that are used are converted.
        for frame, time_s in frames:
            yield Frame(image=frame.to_ndarray(format="rgb24"), time_s=time_s)


def _normalize_url(url: str) -> str:
    """Return `url` with the lowercase scheme that FFmpeg requires, or raise `InputError` if it is not valid RTSP."""
    scheme, separator, remainder = url.partition("://")
    if scheme.lower() not in ("rtsp", "rtsps"):
        raise InputError("expected a URL that starts with rtsp:// or rtsps://")
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname and parts.port != 0:
            return scheme.lower() + separator + remainder
    raise InputError("expected rtsp://[USER:PASSWORD@]HOST[:PORT]/PATH; in a password, percent-encode / ? # [ and ]")


def _decode_stream(av: Any, url: str) -> Generator[tuple[Any, float], None, None]:
    """Yield each intact `av.VideoFrame` with its time of arrival."""
    timeout_s = live.FRAME_TIMEOUT_S
    try:
        # FFmpeg's messages quote the URL, and an application may have enabled them.
        with av.logging.Capture() as messages, av.open(url, options=_OPTIONS, timeout=timeout_s) as container:
            if not container.streams.video:
                raise InputError("it has no video stream")
            for packet in container.demux(video=0):
                messages.clear()
                with suppress(av.InvalidDataError):
                    yield from ((frame, time.time()) for frame in packet.decode() if not frame.is_corrupt)
        return
    except (av.HTTPUnauthorizedError, av.HTTPForbiddenError):
        # This is not retried, as cameras lock an account after a few failed logins.
        failure = InputError("the camera rejected the user name or password")
    # A timeout during the handshake is reported as invalid data.
    except (av.ExitError, av.TimeoutError, av.InvalidDataError):
        failure = live.CameraLostError(f"no response in RTSP within {timeout_s:g} s")
    except av.FFmpegError as error:
        failure = live.CameraLostError(f"the stream cannot be read ({error.strerror})")
    # PyAV's exception holds the URL, so it must not become this one's context.
    raise failure
