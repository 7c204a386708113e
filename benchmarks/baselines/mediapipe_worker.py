"""Run MediaPipe Hands on RGB frames, once per line of standard input, in a separate virtual environment.

Usage: python mediapipe_worker.py FRAMES.npy MAX_HANDS. Each pass prints the count of frames with a detected hand.
"""

import os
import sys

import numpy as np
from mediapipe.python.solutions.hands import Hands

if __name__ == "__main__":
    # MediaPipe has no thread count option, so its threads are pinned to one core.
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    frames = np.load(sys.argv[1])
    with Hands(max_num_hands=int(sys.argv[2])) as tracker:
        for _ in sys.stdin:
            print(sum(bool(tracker.process(frame).multi_hand_landmarks) for frame in frames), flush=True)
