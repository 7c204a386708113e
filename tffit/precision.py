"""Training in mixed precision, and deploying in float32."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras

_HALF_PRECISION_PATTERN = re.compile(r'"(mixed_)?b?float16"')


@contextmanager
def use_dtype_policy(policy: Any) -> Iterator[None]:
    """Set the global dtype `policy` for the layers created in the block."""
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous)


def to_float32(model: keras.Model) -> Any:
    """Return a float32 copy of `model` if it has mixed-precision layers, or else `model` itself."""
    config = json.dumps(model.get_config(), default=keras.saving.serialize_keras_object)
    if not _HALF_PRECISION_PATTERN.search(config):
        return model
    with use_dtype_policy("float32"):
        copy = type(model).from_config(json.loads(_HALF_PRECISION_PATTERN.sub('"float32"', config)))
    copy.set_weights(model.get_weights())
    return copy
