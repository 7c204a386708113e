"""`force=True` removes only the files that a run wrote."""

import keras
import numpy as np
import pytest

from tfedge import InputError
from tffit.fit import fit_model
from tffit.run import Run

PALM_CONFIG = {"kind": "palm", "seed": 0, "folds": 1}


def train_one_epoch(run):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    fit_model(run, model, lambda batch_index, rows: (np.ones((2, 1), "float32"),) * 2, 2, 1, 1)
    return run


def list_files(directory):
    return {path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()}


def write_files(directory, names, text="mine"):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def test_force_removes_run_and_fold_files_and_preserves_user_files(tmp_path):
    user_files = {"thesis.txt", "logs/diary.txt", "logs/train/events.out.tfevents.1.mine", "fold2/model.keras"}
    write_files(tmp_path, user_files)
    with pytest.raises(InputError, match="is not a run"):
        Run.start(tmp_path, PALM_CONFIG)
    train_one_epoch(Run.start(tmp_path, PALM_CONFIG, force=True))
    train_one_epoch(Run.start(tmp_path / "fold1", PALM_CONFIG | {"folds": 0}))
    assert sum("tfevents" in name for name in list_files(tmp_path) - user_files) == 2
    Run.start(tmp_path, {"kind": "hand", "seed": 0}, force=True)
    assert list_files(tmp_path) == user_files | {"run.json"} and not (tmp_path / "fold1").exists()


@pytest.mark.parametrize(
    ("name", "text"),
    [("run.json", '{"format": 1, "kind": "sweep"}'), ("run.json", "[]"), ("run.json", "{"), ("model.keras", "mine")],
)
def test_force_does_not_overwrite_foreign_files(tmp_path, name, text):
    write_files(tmp_path, [name, "logs/diary.txt"], text)
    with pytest.raises(InputError, match=name):
        Run.start(tmp_path, PALM_CONFIG, force=True)
    assert list_files(tmp_path) == {name, "logs/diary.txt"} and (tmp_path / name).read_text() == text


def test_newer_run_format_raises_upgrade_error(tmp_path):
    write_files(tmp_path, ["run.json"], '{"format": 2, "kind": "added"}')
    with pytest.raises(InputError, match=r"run format 2.*upgrade tfhand"):
        Run.start(tmp_path, PALM_CONFIG, force=True)
