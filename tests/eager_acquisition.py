"""The code of the signature `acquire`, run eagerly, so that a test can replace the hand that its search finds."""

import numpy as np
import tensorflow as tf

from tfedge.palms.acquisition import acquire_call, acquirer
from tfpalm.pipelines import acquire, palm_checks
from tfpalm.pipelines.hand_search import Hand


def override_hand(monkeypatch, replace_hand):
    """Acquire photos with `replace_hand(hand)` instead of the first `hand`. Either is a `HandDetection` or None."""

    def run_acquire(run, pixels, request):
        if request.known_rois:
            return acquire_call.run_acquire(run, pixels, request)
        hand = replace_hand(acquire_call.run_acquire(run, pixels, request).hand)
        landmarks, verdict = hand or (np.zeros(9, complex), np.zeros(5))
        tensors = Hand(tf.constant(np.c_[landmarks.real, landmarks.imag], tf.float32), tf.constant(verdict, tf.float32))

        def call_signature(name, output_shapes, pixels):
            return {key: tf.constant(value[None]) for key, value in run(name, pixels=pixels.numpy()[0]).items()}

        def run_eagerly(name, **inputs):
            outputs = acquire.acquire_palm(**{key: tf.constant(value[None]) for key, value in inputs.items()})
            return {key: value.numpy()[0] for key, value in outputs.items()}

        monkeypatch.setattr(acquire, "search_hand", lambda *_: (tensors, tf.constant(255.0)))
        monkeypatch.setattr(palm_checks, "call_signature", call_signature)
        return acquire_call.run_acquire(run_eagerly, pixels, request)

    monkeypatch.setattr(acquirer, "run_acquire", run_acquire)
