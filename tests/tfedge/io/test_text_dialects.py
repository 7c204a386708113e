"""Headers, thousands separators and empty cells in text clouds and depth grids."""

import numpy as np
import pytest

from input_helpers import HALF_CAMERA_TEXT, HALF_DEPTH, assert_predicts_sample_hand
from tfedge import InputError, read_depth, read_points
from tfedge.io.formats.tables import Table

GRID = np.zeros((12, 40), int)
GRID[2:10, 3:35], GRID[4:7, 10:20] = 1675, 517


@pytest.mark.parametrize(
    ("header", "separator"),
    [
        ("y,x,z\nmm,mm,mm", ","),
        ("Scan 4\nY;X;Z\n[mm];[mm];[mm]\nfloat;float;float", ";"),
        ("y x z\n--- --- ---", " "),
        ("y,x,z\n# exported on Monday", ","),
        ("# y, x, z", " "),
        ("# y,x,z", "\t"),
        ("y_m,x_m,z_m", ","),
        ("Y/mm,X/mm,Z/mm", ","),
        ("posY,posX,posZ", ","),
        ('"Points:1","Points:0","Points:2"', ","),
    ],
)
def test_header_orders_the_axes(header, separator, tmp_path):
    (tmp_path / "a.csv").write_text(f"{header}\n" + "2,1,300\n5,4,600\n".replace(",", separator))
    assert read_points(tmp_path / "a.csv").tolist() == [[1, 2, 300], [4, 5, 600]]


def test_normals_and_pixels_are_not_taken_for_axes(tmp_path):
    (tmp_path / "a.csv").write_text("pixel_x,pixel_y,normal_z,point_x,point_y,point_z\n9,9,1,1,2,300\n")
    assert read_points(tmp_path / "a.csv").tolist() == [[1, 2, 300]]


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("y in mm x in mm z in mm\n2 1 300\n", "listed above it as y, x, z"),
        ('1,2,517\n4,5,"1,675"\n', "thousands separators"),
    ],
)
def test_ambiguous_cloud_is_rejected(text, expected_text, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=expected_text):
        read_points(tmp_path / "a.csv")


def test_labels_with_thousands_separators_are_rejected(tmp_path):
    (tmp_path / "a.csv").write_text("a.png;10;20;990;15;25;1.010\n")
    with pytest.raises(InputError, match=r"line 1: .*thousands separators"):
        list(Table(tmp_path / "a.csv", 6).iter_rows(6))


def write_grid(path, values, format_cell, separator=","):
    path.write_text("".join(separator.join(map(format_cell, row)) + "\n" for row in values.tolist()))
    return path


@pytest.mark.parametrize(
    ("format_cell", "separator"),
    [
        (lambda value: f"{value:,}".replace(",", "."), ";"),
        (lambda value: f"{value:,}", "\t"),
        (lambda value: f'"{value / 1000:g}"'.replace(".", ","), ","),
        (lambda value: str(value or "NaN"), ","),
    ],
    ids=["1.675", "1,675", "decimal comma", "NaN"],
)
def test_grid_dialects_give_same_depth(format_cell, separator, tmp_path):
    np.testing.assert_allclose(
        read_depth(write_grid(tmp_path / "a.csv", GRID, format_cell, separator)), GRID, atol=1e-3
    )


def test_grid_with_quoted_thousands_gives_hand(tmp_path):
    path = write_grid(tmp_path / "a.csv", HALF_DEPTH, lambda value: f'"{value:,}"' if value > 999 else str(value))
    assert_predicts_sample_hand(path, "--camera", HALF_CAMERA_TEXT)


def test_grid_with_empty_cells_keeps_its_shape(tmp_path):
    grid = np.where(np.eye(*GRID.shape), 0, GRID)
    assert np.array_equal(read_depth(write_grid(tmp_path / "a.csv", grid, lambda value: str(value or ""))), grid)


@pytest.mark.parametrize("padding", [((0, 0), (2, 0)), ((2, 0), (2, 0))], ids=["columns", "rows and columns"])
def test_leading_empty_cells_are_padding_only_if_zero_means_no_depth(padding, tmp_path):
    def write_padded_grid(grid):
        padded = np.pad(grid, padding, constant_values=-1)
        return write_grid(tmp_path / "a.csv", padded, lambda value: "" if value < 0 else str(value))

    assert np.array_equal(read_depth(write_padded_grid(GRID)), GRID)
    with pytest.raises(InputError, match=r"a\.csv: .*may be padding or pixels without depth"):
        read_depth(write_padded_grid(np.maximum(GRID, 500)))
