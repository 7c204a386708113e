"""The output directory of `evaluate --report`."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from tfedge.errors import InputError
from tfedge.io.files import atomic_write, check_directory_name

_METRICS_FILE_NAME = "metrics.json"


def write_report_metrics(directory: Path, metrics: Mapping[str, object], other_files: Iterable[str]) -> None:
    """Write `metrics` to metrics.json in `directory`.

    Raises:
        InputError: If that file or one of `other_files` exists and is not from an earlier report.
    """
    check_directory_name(directory)
    if _read_json_keys(directory / _METRICS_FILE_NAME) != metrics.keys():
        for path in (directory / name for name in (_METRICS_FILE_NAME, *other_files)):
            if path.exists():
                raise InputError(
                    f"{path}: is not from an earlier report, so it is not replaced; choose another directory"
                )
    with atomic_write(directory / _METRICS_FILE_NAME) as temporary_path:
        temporary_path.write_text(json.dumps(metrics, indent=1))


def _read_json_keys(path: Path) -> set[str]:
    try:
        return set(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return set()
