"""The modalities of a palm sample."""

from collections.abc import Iterable

from tfedge.errors import InputError

MODALITIES = {"scan": "3-D scans", "photo": "photographs", "heights": "PolyU 3D Palmprint height maps"}


def require_single_modality(modalities: Iterable[str]) -> str:
    """Return the one value in `modalities`, or raise `InputError`: features of different ones are not comparable."""
    distinct = sorted(set(modalities))
    if len(distinct) != 1:
        descriptions = " and ".join(MODALITIES[modality] for modality in distinct)
        raise InputError(f"expected palms of one kind, got {descriptions or 'none'}")
    return distinct[0]
