"""k-means with a smallest cluster, so that no centroid is one instance."""

import math

import numpy as np
from numpy.typing import NDArray

SMALLEST_CLUSTER = 5
_MOST_AT_ONCE = 128  # more clusters are found in two levels, which keeps time and memory near linear


def cluster(points: NDArray[np.float64], count: int, random: np.random.Generator) -> NDArray[np.int64]:
    """Number each point's cluster, from 0. There are at most `count`, each of SMALLEST_CLUSTER points or more."""
    spread = points.std(axis=0)
    scaled = (points - points.mean(axis=0)) / np.where(spread > 0, spread, 1)
    return _split(scaled.astype(np.float32), count, random)


def _split(points: NDArray[np.float32], count: int, random: np.random.Generator) -> NDArray[np.int64]:
    count = max(1, min(count, len(points) // SMALLEST_CLUSTER))
    if count <= _MOST_AT_ONCE:
        return _k_means(points, count, random)
    groups = _k_means(points, min(math.isqrt(count), _MOST_AT_ONCE), random)
    if not groups.any():
        return groups
    labels, first = np.empty_like(groups), 0
    for group in range(groups.max() + 1):
        members = groups == group
        labels[members] = first + _split(points[members], int(count * members.mean()), random)
        first = labels[members].max() + 1
    return labels


def _k_means(points: NDArray[np.float32], count: int, random: np.random.Generator) -> NDArray[np.int64]:
    from scipy.cluster.vq import kmeans, vq

    start = points[random.choice(len(points), count, replace=False)]
    centres = kmeans(points, start, thresh=0.005)[0] if start.size > 1 else start
    while True:
        labels: NDArray[np.int64] = vq(points, centres)[0].astype(np.int64)
        sizes = np.bincount(labels, minlength=len(centres))
        small = np.count_nonzero(sizes < SMALLEST_CLUSTER)
        if not small or len(centres) == 1:
            return labels
        # Dissolving the smallest half lets their points bring the others up to size.
        centres = centres[np.argsort(sizes)[-(-small // 2) :]]
