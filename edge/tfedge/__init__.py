"""On-device inference: hand pose and palm recognition from exported models, without TensorFlow."""

from tfedge.access_control.watch_loop import watch
from tfedge.errors import AcquisitionError, InputError, Reason
from tfedge.hands.gestures.custom import GestureSet
from tfedge.hands.hand import Hand
from tfedge.hands.skeleton import Skeleton
from tfedge.hands.tracking.events import HandEvent
from tfedge.hands.tracking.tracker import HandTracker
from tfedge.io.camera import Camera
from tfedge.io.formats.point_clouds import read_points
from tfedge.io.frames import Frame, read_depth
from tfedge.io.sources import open_source
from tfedge.palms.gallery.gallery import Gallery
from tfedge.palms.matching.decision import Match
from tfedge.palms.model import PalmModel
from tfedge.palms.prompts import get_prompt
from tfedge.palms.recognizer import PalmRecognizer

__all__ = [
    "AcquisitionError",
    "Camera",
    "Frame",
    "Gallery",
    "GestureSet",
    "Hand",
    "HandEvent",
    "HandTracker",
    "InputError",
    "Match",
    "PalmModel",
    "PalmRecognizer",
    "Reason",
    "Skeleton",
    "get_prompt",
    "open_source",
    "read_depth",
    "read_points",
    "watch",
]
