"""A host of the signature `track` that uses only LiteRT, as an app does."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from helpers import BUNDLED_HAND_MODEL


def track_frames(frames, camera, settings=(0, 0, 0, 0), model=BUNDLED_HAND_MODEL):
    """Yield the outputs for each frame, using only LiteRT."""
    track = Interpreter(str(model)).get_signature_runner("track")
    depth, state = (np.zeros(track.get_input_details()[name]["shape"], np.float32) for name in ("depth", "state"))
    for frame in frames:
        height, width = frame.shape
        depth[0, : frame.size], state[0, :4] = frame.ravel(), settings
        outputs = track(depth=depth, size=np.int32([[width, height, width]]), camera=np.float32([camera]), state=state)
        state = outputs["state"]
        yield {name: value[0] for name, value in outputs.items()}
