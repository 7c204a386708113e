"""The names that `.keras` files hold for this project's classes, apart from their Python names.

Keras derives a file's contents from identifiers: the registered name and the weight path of a layer in a list from
its class name, other weight paths from attribute names, and config keys from the arguments of `__init__` and `build`.
`register_stored_class` makes a class present its stored names to Keras, so that files are the same before and after
a rename, and a plain `model.save` or `keras.saving.load_model` needs no migration.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, TypeVar

import keras

T = TypeVar("T")
PACKAGES = ("tffit", "tfhand", "tfpalm")


@dataclass(frozen=True)
class Renames:
    """The Python name of each stored name that differs from it.

    Attributes:
        attributes: Attributes that hold a layer, a list of layers or a metric, as `{"look_for": "query_projection"}`.
        arguments: Arguments of `__init__` (keys of `get_config`) and of `build`.
    """

    attributes: Mapping[str, str] = field(default_factory=dict)
    arguments: Mapping[str, str] = field(default_factory=dict)


# A released key never changes. Renaming or moving a class needs no change here.
STORED_CLASSES = {
    "tffit>Adam": Renames(),
    "tffit>BatchNormalization": Renames(),
    "tffit>LossScaleOptimizer": Renames(),
    "tffit>Muon": Renames(),
    "tfhand>BallQuery": Renames(),
    "tfhand>BoxAugmentation": Renames(),
    "tfhand>CellFold": Renames(
        attributes={"look_for": "query_projection", "read": "value_mlp"}, arguments={"places_shape": "positions_shape"}
    ),
    "tfhand>FoldingNetwork": Renames(),
    "tfhand>GlobalFold": Renames(),
    "tfhand>HandDetector": Renames(),
    "tfhand>HandFoldingNet": Renames(attributes={"verdict": "confidence_head"}),
    "tfhand>LocalFold": Renames(),
    "tfhand>OrientedBox": Renames(),
    "tfhand>Perceptron": Renames(),
    "tfhand>SetAbstraction": Renames(),
    "tfhand>SurfaceNormals": Renames(),
    "tfhand>Verdict": Renames(arguments={"questions": "output_count"}),
    "tfhand>Votes": Renames(arguments={"reach": "offset_scale"}),
    "tfhand>VotingNetwork": Renames(
        attributes={"certainty": "confidence_head", "from_cells": "cell_projection", "from_whole": "global_projection"}
    ),
    "tfhand>WindowCells": Renames(),
    "tfhand>WindowPoints": Renames(),
    "tfpalm>CodeTrainer": Renames(attributes={"views": "augmentation"}, arguments={"zoom": "scale"}),
    "tfpalm>CosineMargin": Renames(),
    "tfpalm>Cosines": Renames(),
    "tfpalm>FarthestPointOrder": Renames(),
    "tfpalm>HandLocator": Renames(),
    "tfpalm>MultiViewProjection": Renames(),
    "tfpalm>PointAlignment": Renames(),
    "tfpalm>PointJitter": Renames(),
    "tfpalm>PointSample": Renames(),
    "tfpalm>SensorNoise": Renames(),
    "tfpalm>SkinLines": Renames(),
    "tfpalm>smoothed_crossentropy": Renames(),
}


def register_stored_class(registered_name: str) -> Callable[[T], T]:
    """Return a decorator that registers a class or a function with Keras under a key of `STORED_CLASSES`."""
    renames = STORED_CLASSES[registered_name]
    package, stored_name = registered_name.split(">")

    def register_target(target: Any) -> Any:
        # Keras reads `__name__` for weight paths. `__qualname__` keeps the Python name, for `repr` and pickle.
        target.__name__ = stored_name
        if renames.attributes:
            _map_attributes(target, renames.attributes)
        if renames.arguments:
            _map_arguments(target, renames.arguments)
        return keras.saving.register_keras_serializable(package, stored_name)(target)

    return register_target


def find_unknown_classes(config: Any) -> set[str]:
    """Return the registered names of `PACKAGES` in a file's parsed `config` that `STORED_CLASSES` lacks."""
    if isinstance(config, list):
        return set().union(*map(find_unknown_classes, config))
    if not isinstance(config, dict):
        return set()
    name = str(config.get("registered_name"))
    is_unknown = name.split(">")[0] in PACKAGES and name not in STORED_CLASSES
    return find_unknown_classes(list(config.values())) | ({name} if is_unknown else set())


def _map_attributes(target: Any, python_names: Mapping[str, str]) -> None:
    """Keras finds sublayers with `dir` and `getattr`, so list each under its stored name only."""
    list_attributes, hidden = target.__dir__, set(python_names.values())
    for stored_name, python_name in python_names.items():
        setattr(target, stored_name, property(attrgetter(python_name)))
    target.__dir__ = lambda self: [name for name in list_attributes(self) if name not in hidden]


def _map_arguments(target: Any, python_names: Mapping[str, str]) -> None:
    stored_names = {python_name: stored_name for stored_name, python_name in python_names.items()}
    get_config, from_config = target.get_config, target.from_config.__func__
    target.get_config = lambda self: _rename_keys(get_config(self), stored_names)
    target.from_config = classmethod(lambda cls, config: from_config(cls, _rename_keys(config, python_names)))
    if issubclass(target, keras.layers.Layer):
        get_build_config, build_from_config = target.get_build_config, target.build_from_config
        target.get_build_config = lambda self: _rename_shapes(get_build_config(self), stored_names)
        target.build_from_config = lambda self, config: build_from_config(self, _rename_shapes(config, python_names))


def _rename_keys(config: Mapping[str, Any], new_names: Mapping[str, str]) -> dict[str, Any]:
    return {new_names.get(key, key): value for key, value in config.items()}


def _rename_shapes(build_config: Any, new_names: Mapping[str, str]) -> Any:
    if not build_config or "shapes_dict" not in build_config:
        return build_config
    return {**build_config, "shapes_dict": _rename_keys(build_config["shapes_dict"], new_names)}
