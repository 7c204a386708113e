"""Throughput of `fit` from the crop cache, compared with `fit` on in-memory batches."""

import os
import subprocess
import sys
import timeit
from collections import deque
from functools import partial
from pathlib import Path

import numpy as np

import tfhand
from benchmarks.common.timing import AUTHORS_TRAINING_RATIO, measure_interleaved_ms, print_table

# The preset, its overrides, the steps per pass, and the pass count for each source.
CASES = {
    "`lite`, with simulated hands mixed in": ("lite", {}, 60, 9),
    "`lite`, `simulated_share=0`": ("lite", {"simulated_share": 0}, 60, 9),
    "`paper`, `runs` search": ("paper", {"search": "runs"}, 6, 5),
}


def benchmark_training(directory, reference_job):
    os.environ["TFHAND_CACHE"] = str(directory / "cache")
    data, rows = tfhand.simulate(directory / "frames", 400), []
    for name, (preset, *_) in CASES.items():
        output = subprocess.check_output([sys.executable, "-m", __name__, data, name], stderr=subprocess.DEVNULL)
        sample_ms, throughput_fraction, pipeline_ms, megabytes = map(float, output.split())
        relative_time = sample_ms / measure_interleaved_ms({"": reference_job})[""]
        speedup = f"{AUTHORS_TRAINING_RATIO / relative_time:.1f}x" if preset == "paper" else None
        rows.append(
            [
                name,
                1000 / sample_ms,
                relative_time,
                speedup,
                f"{throughput_fraction:.0%}",
                1000 / pipeline_ms,
                megabytes,
            ]
        )
    header = [
        "samples/s",
        "reference times per sample",
        "against the authors'",
        "of in-memory speed",
        "pipeline alone, /s",
    ]
    print_table(["`fit`, two cores", *header, "peak MB"], rows)


def benchmark_batch_generator(directory, reference_job):
    """Report the throughput of the batch generator without a model, which bounds GPU training."""
    from tffit.dataset import create_dataset
    from tfhand.settings import get_preset
    from tfhand.training.batch_generators import RecordedBatchGenerator, SimulatedBatchGenerator

    os.environ["TFHAND_CACHE"] = str(directory / "cache")
    recordings, rows = tfhand.HandDataSource(tfhand.simulate(directory / "frames", 200)).find_recordings("train"), []
    recorded_generator = RecordedBatchGenerator(recordings, *get_preset("lite"), 0, 0)
    generators = {
        "`lite`, a recording with simulated hands mixed in": recorded_generator,
        "`voting`, simulated": SimulatedBatchGenerator(*get_preset("voting"), 0),
    }
    for name, generator in generators.items():
        steps = 8192 // generator.training_config.batch_size
        datasets = [create_dataset(generator.build_batch, 0, steps, workers=workers) for workers in (1, 2)]
        seconds = [[timeit.timeit(partial(deque, dataset, 0), number=1) for dataset in datasets] for _ in range(3)]
        one_worker_rate, two_worker_rate = 8192 / np.median(seconds, axis=0)
        rows.append([name, one_worker_rate, two_worker_rate, f"{two_worker_rate / one_worker_rate:.2f}x"])
    print_table(["The batch generator alone, samples/s", "one thread", "two processes", "gain"], rows)


def time_fit(data, name, overrides, steps, passes):
    """Print the ms per sample, the fraction of in-memory throughput, the input pipeline's ms per sample, and the peak
    MB.
    """
    model = tfhand.HandFoldingNet.from_preset(name, **overrides)
    from tffit.dataset import create_dataset
    from tfhand.settings import get_preset
    from tfhand.training.batch_generators import RecordedBatchGenerator

    recordings = tfhand.HandDataSource(data).find_recordings("train")
    generator = RecordedBatchGenerator(recordings, *get_preset(name, **overrides), 0, 0)
    dataset = create_dataset(generator.build_batch, 0, steps, workers=None)
    in_memory = dataset.cache()
    fit = partial(model.fit, verbose=0, shuffle=False)
    fit(in_memory)
    jobs = partial(fit, dataset), partial(fit, in_memory), lambda: sum(1 for _ in dataset)
    seconds = np.array([[timeit.timeit(job, number=1) for job in jobs] for _ in range(passes)])
    sample_ms, _, pipeline_ms = 1000 * np.median(seconds, axis=0) / steps / generator.training_config.batch_size
    peak_kb = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    print(sample_ms, np.median(seconds[:, 1] / seconds[:, 0]), pipeline_ms, peak_kb / 1024)


if __name__ == "__main__":
    time_fit(sys.argv[1], *CASES[sys.argv[2]])
