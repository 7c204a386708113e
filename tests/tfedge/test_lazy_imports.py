import pytest

from tfedge import InputError
from tfedge.lazy_imports import import_extra


def test_missing_system_library_error_names_library_instead_of_extra(tmp_path, monkeypatch):
    (tmp_path / "unloadable.py").write_text("raise ImportError('libusb-1.0.so.0: cannot open shared object file')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"needs the library libusb-1\.0\.so\.0: install the system's package"):
        import_extra("unloadable", "scans", "a PLY file")
