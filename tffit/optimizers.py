"""Optimizers and their learning-rate schedules."""

from typing import Any, NamedTuple

import keras
from keras import ops

from tfedge.errors import InputError
from tffit.backend import get_tensorflow
from tffit.keras_schema import register_stored_class
from tffit.loss_scaling import with_loss_scaling


class _StepScalars(NamedTuple):
    """The values that the updates of all variables share in one step.

    Attributes:
        adam: The scalar inputs of TensorFlow's Adam kernel, by name.
    """

    learning_rate: Any
    adam: dict[str, Any]


class _FusedUpdates(keras.optimizers.Optimizer):
    """A base class that applies Keras's updates, with the same state, through TensorFlow's fused kernels.

    Keras repeats the learning-rate schedule and about 40 ops of Adam for each variable. For a small network, tracing
    and optimizing those takes five times as long as the rest of the training step's graph. Other backends keep them.
    """

    def _get_adam_parameters(self) -> tuple[float, float, float]:
        """Return `beta_1`, `beta_2`, and the ratio of Adam's learning rate to the schedule's."""
        return self.beta_1, self.beta_2, 1.0

    def _get_weight_decay(self, variable: Any) -> float | None:
        return self.weight_decay

    def _update_variable(self, gradient: Any, variable: Any, scalars: _StepScalars) -> None:
        index = self._get_variable_index(variable)
        _apply_adam(gradient, variable, self._momentums[index], self._velocities[index], scalars)

    def _apply_weight_decay(self, variables: Any) -> None:
        if not get_tensorflow():
            super()._apply_weight_decay(variables)

    def _backend_update_step(self, grads: Any, trainable_variables: Any, learning_rate: Any) -> None:
        if tf := get_tensorflow():
            beta_1, beta_2, ratio = self._get_adam_parameters()
            step, learning_rate = tf.cast(self.iterations + 1, "float32"), tf.cast(learning_rate, "float32")
            adam = {"beta1": beta_1, "beta2": beta_2, "epsilon": self.epsilon, "lr": learning_rate * ratio}
            adam |= {"beta1_power": beta_1**step, "beta2_power": beta_2**step}
            learning_rate = _StepScalars(learning_rate, tf.nest.map_structure(tf.convert_to_tensor, adam))
        super()._backend_update_step(grads, trainable_variables, learning_rate)

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        if not isinstance(learning_rate, _StepScalars):
            super().update_step(gradient, variable, learning_rate)
            return
        if (decay := self._get_weight_decay(variable)) and self._use_weight_decay(variable):
            get_tensorflow().raw_ops.ResourceApplyGradientDescent(
                var=variable.handle, alpha=decay * learning_rate.learning_rate, delta=variable
            )
        self._update_variable(gradient, variable, learning_rate)


def _apply_adam(gradient: Any, variable: Any, momentum: Any, velocity: Any, scalars: _StepScalars) -> None:
    get_tensorflow().raw_ops.ResourceApplyAdam(
        var=variable.handle, m=momentum.value.handle, v=velocity.value.handle, grad=gradient, **scalars.adam
    )


@register_stored_class("tffit>Adam")
class Adam(_FusedUpdates, keras.optimizers.Adam):
    """Keras's Adam with fused updates, without `amsgrad`. With `weight_decay`, it is AdamW."""


@register_stored_class("tffit>Muon")
class Muon(_FusedUpdates, keras.optimizers.Muon):
    """Keras's Muon, extended to convolution kernels by flattening them. Narrow matrices and vectors use AdamW."""

    def _get_adam_parameters(self) -> tuple[float, float, float]:
        return self.adam_beta_1, self.adam_beta_2, self.adam_lr_ratio

    def _get_weight_decay(self, variable: Any) -> float | None:
        return self.adam_weight_decay if self._should_use_adamw(variable) else self.weight_decay

    def _update_variable(self, gradient: Any, variable: Any, scalars: _StepScalars) -> None:
        index = self._get_variable_index(variable)
        if self._should_use_adamw(variable):
            _apply_adam(gradient, variable, self.momentums[index], self.adam_velocities[index], scalars)
        else:
            self._muon_update_step(gradient, variable, scalars.learning_rate, self.momentums[index])

    def _should_use_adamw(self, variable: Any) -> bool:
        return len(variable.shape) < 2 or min(variable.shape[-2:]) < 8

    def zeropower_via_newtonschulz5(self, x: Any, steps: int) -> Any:
        matrix = ops.reshape(x, (-1, x.shape[-1]))
        # The iteration tolerates low precision, so it uses bfloat16 whenever the model does.
        if keras.config.dtype_policy().compute_dtype == "bfloat16":
            matrix = ops.cast(matrix, "bfloat16")
        return ops.reshape(ops.cast(super().zeropower_via_newtonschulz5(matrix, steps), x.dtype), x.shape)

    def lr_adjust(self, x: Any) -> Any:
        return ops.reshape(super().lr_adjust(ops.reshape(x, (-1, x.shape[-1]))), x.shape)


def create_optimizer(name: str, learning_rate: float, decay: str, steps: int | None, beta_1: float = 0.9) -> Any:
    """Create the optimizer "adam", "adamw" or "muon". `learning_rate` follows `decay` if `steps` is given.

    The decays are "none", "step" (a factor of 10 at 75%) and "cosine" (after a short warm-up). Under a float16
    policy, the optimizer has loss scaling.
    """
    if name not in ("adam", "adamw", "muon") or decay not in ("none", "cosine", "step"):
        raise InputError(f"expected optimizer adam, adamw or muon, and decay none, cosine or step, got {name}, {decay}")
    schedules = keras.optimizers.schedules
    schedule: Any = learning_rate
    if steps and decay == "step":
        schedule = schedules.PiecewiseConstantDecay([steps * 3 // 4], [learning_rate, learning_rate / 10])
    if steps and decay == "cosine":
        warmup_steps = min(steps // 20, 200)
        schedule = schedules.CosineDecay(
            learning_rate / 20, max(steps - warmup_steps, 1), 0.005, "cosine", learning_rate, warmup_steps
        )
    if name == "adam":
        optimizer = Adam(schedule, beta_1, 0.999, 1e-6)
    elif name == "adamw":
        optimizer = Adam(schedule, beta_1, weight_decay=0.05)
    else:
        optimizer = Muon(schedule, beta_1, weight_decay=0.03, adam_weight_decay=0.0)
    return with_loss_scaling(optimizer)
