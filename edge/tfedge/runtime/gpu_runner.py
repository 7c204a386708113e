"""Running a `.tflite` model on LiteRT's GPU accelerator."""

from collections.abc import Collection
from contextlib import nullcontext

import numpy as np

from tfedge.output_redirection import suppress_stderr, suppress_stdout
from tfedge.runtime.runner import Arrays, TfliteRunner
from tfedge.runtime.tflite_merge import merge_signatures


class GpuRunner(TfliteRunner):
    """Runs `pipelines` on the CPU, and the networks entirely on the GPU, in float32. An unsupported op is an error."""

    def __init__(self, content: bytes, pipelines: Collection[str] = (), quiet: bool = True) -> None:
        from ai_edge_litert.compiled_model import CompiledModel
        from ai_edge_litert.hardware_accelerator import HardwareAccelerator
        from ai_edge_litert.options import Options

        super().__init__(content)
        self.device = "gpu"
        self._shapes = {name: shapes for name, shapes in self.get_shapes().items() if name not in pipelines}
        networks = merge_signatures([(content, self._shapes)]) if pipelines else content
        options = Options(HardwareAccelerator.GPU)
        # The default, float16, has too little precision for millimeters and pixel indices.
        options.gpu_options.enforce_f32 = True
        with suppress_stdout(), suppress_stderr() if quiet else nullcontext():
            self._model = model = CompiledModel.from_buffer(networks, options=options)
            if not model.is_fully_accelerated():
                raise RuntimeError("part of the model would run on the CPU")
            self._buffers = {
                key: (
                    {name: model.create_input_buffer_by_name(key, name) for name in shapes["inputs"]},
                    {name: model.create_output_buffer_by_name(key, name) for name in shapes["outputs"]},
                )
                for key, shapes in self._shapes.items()
            }

    def _invoke(self, signature: str, inputs: Arrays) -> Arrays:
        if signature not in self._buffers:
            return super()._invoke(signature, inputs)
        input_buffers, output_buffers = self._buffers[signature]
        for name, value in inputs.items():
            input_buffers[name].write(np.ascontiguousarray(value, np.float32))
        self._model.run_by_name(signature, input_buffers, output_buffers)
        return {
            name: np.array(output_buffers[name].read(int(np.prod(shape)), np.float32), np.float32).reshape(shape[1:])
            for name, shape in self._shapes[signature]["outputs"].items()
        }
