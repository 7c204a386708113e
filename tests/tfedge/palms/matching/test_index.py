import numpy as np
import pytest

from helpers import to_unit_embeddings
from tfedge.palms.matching.index import GalleryIndex


@pytest.mark.parametrize("cluster_std", [1.0, 0.003], ids=["distinct", "nearly identical"])
def test_embedding_search_equals_brute_force(cluster_std):
    rng = np.random.default_rng(0)
    cluster_centers = np.repeat(rng.normal(size=(30, 256)), 100, axis=0)
    templates = to_unit_embeddings(cluster_centers + cluster_std * rng.normal(size=cluster_centers.shape))
    axis_aligned = np.eye(256)[:2] + rng.normal(0, 0.01, (2, 256))
    probes = [*(templates[::150, 0, 0] + rng.normal(0, 0.05, (20, 256))), *rng.normal(size=(20, 256)), *axis_aligned]
    index = GalleryIndex(templates)
    for probe in to_unit_embeddings(np.array(probes)):
        scores = templates[:, 0, 0].astype(float) @ probe.ravel()
        candidates = index.find_candidates(probe)
        candidate_scores = index.compute_scores(probe, candidates)
        best_index, best_score = candidates[candidate_scores.argmax()], candidate_scores.max()
        assert scores[best_index] == pytest.approx(scores.max(), abs=1e-6)
        assert best_score == pytest.approx(scores.max(), abs=1e-6)
