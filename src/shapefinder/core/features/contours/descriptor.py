"""The contour descriptor of Lin and colleagues (2012, section 2.1).

Each of 20 evenly spaced points T has a 2 x 2 x 6 histogram of the triangles BTA, by the lengths of TA and TB
and the angle at T, followed by a 2 x 6 shape context. A length is far if it exceeds the mean distance between
the points, and near otherwise. Each histogram sums to 1.
"""

import numpy as np

from shapefinder.core.features.pooling import compute_orientation
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.jit import kernel

SAMPLE_COUNT = 20
_ANGLE_BINS = 6
_TRIANGLE_BINS = 2 * 2 * _ANGLE_BINS
BINS_PER_SAMPLE = _TRIANGLE_BINS + 2 * _ANGLE_BINS
DESCRIPTOR_SIZE = SAMPLE_COUNT * BINS_PER_SAMPLE
FIRST_SECTOR_DEGREES = 15
"""The start of the shape context's sectors, which keeps horizontal and vertical lines off their edges."""

# Directions are quantised to this many steps per 360 degrees, so that a triangle's bin is one table lookup.
_ANGLE_STEPS = 240
_FIRST_SECTOR_STEPS = FIRST_SECTOR_DEGREES * _ANGLE_STEPS // 360
# The vector from T to another point is encoded as the key direction + _FAR_FLAG * is_far.
_FAR_FLAG = 512
# The samples span slightly less than the whole length, so that rounding cannot lose the last one.
_SAMPLED_FRACTION = 1 - 1e-6


def _build_triangle_table() -> Array:
    """Return the bin for each index (2 * is_a_far + is_b_far) * _FAR_FLAG + _ANGLE_STEPS + angle ATB."""
    is_a_far, is_b_far, angle = np.ogrid[:2, :2, -_ANGLE_STEPS : _FAR_FLAG - _ANGLE_STEPS]
    angle = angle % _ANGLE_STEPS
    length_bin = np.where(angle <= _ANGLE_STEPS // 2, 2 * is_a_far + is_b_far, 2 * is_b_far + is_a_far)
    interior_angle = np.minimum(angle, _ANGLE_STEPS - angle)
    angle_bin = np.minimum(interior_angle // (_ANGLE_STEPS // (2 * _ANGLE_BINS)), _ANGLE_BINS - 1)
    return (_ANGLE_BINS * length_bin + angle_bin).astype(np.uint8).ravel()


_TRIANGLE_TABLE = _build_triangle_table()
_PAIR_FIRST, _PAIR_SECOND = (
    np.ascontiguousarray(indices, np.uint8) for indices in np.triu_indices(SAMPLE_COUNT, 1)
)
_PAIR_COUNT = len(_PAIR_FIRST)
_TRIANGLE_WEIGHT = np.float32(2 / ((SAMPLE_COUNT - 1) * (SAMPLE_COUNT - 2)))
_CONTEXT_WEIGHT = np.float32(1 / (SAMPLE_COUNT - 1))


@kernel
def sample_evenly(points: Array, spans: Array, out: Array) -> bool:
    """Sample a sequence of polylines at equal arc lengths.

    Parameters
    ----------
    points : (n, 2 or more) ndarray
        The first two columns are the coordinates.
    spans : (m, 2) ndarray of int
        Each polyline's first and last index in `points`, which may be in descending order.
    out : (SAMPLE_COUNT, 2) ndarray
        Receives the samples.

    Returns
    -------
    bool
        False, with `out` unchanged, if the total length is zero.
    """
    total_length = 0.0
    for span in range(len(spans)):
        for i in range(min(spans[span, 0], spans[span, 1]), max(spans[span, 0], spans[span, 1])):
            total_length += np.sqrt(
                (points[i + 1, 0] - points[i, 0]) ** 2 + (points[i + 1, 1] - points[i, 1]) ** 2
            )
    if total_length <= 0:
        return False
    spacing, arc_length, sample = total_length * _SAMPLED_FRACTION / (SAMPLE_COUNT - 1), 0.0, 0
    for span in range(len(spans)):
        step = 1 if spans[span, 1] > spans[span, 0] else -1
        for i in range(spans[span, 0], spans[span, 1], step):
            dy, dx = points[i + step, 0] - points[i, 0], points[i + step, 1] - points[i, 1]
            length = np.sqrt(dy * dy + dx * dx)
            while sample < SAMPLE_COUNT and sample * spacing < arc_length + length:
                fraction = (sample * spacing - arc_length) / length
                out[sample, 0], out[sample, 1] = points[i, 0] + fraction * dy, points[i, 1] + fraction * dx
                sample += 1
            arc_length += length
    return True


@kernel
def compute_descriptor(samples: Array, out: Array) -> None:
    """Compute a contour's descriptor, which is invariant to translation and scale.

    Parameters
    ----------
    samples : (SAMPLE_COUNT, 2) ndarray of float32
        Evenly spaced points of the contour.
    out : 1-D ndarray of float32
        Receives the descriptor in its first `DESCRIPTOR_SIZE` elements.
    """
    dys, dxs = np.empty(_PAIR_COUNT, np.float32), np.empty(_PAIR_COUNT, np.float32)
    for pair in range(_PAIR_COUNT):
        dys[pair] = samples[_PAIR_SECOND[pair], 0] - samples[_PAIR_FIRST[pair], 0]
        dxs[pair] = samples[_PAIR_SECOND[pair], 1] - samples[_PAIR_FIRST[pair], 1]
    directions, distances = dys, dxs  # The polar coordinates overwrite the Cartesian ones.
    distance_sum = np.float32(0)
    for pair in range(_PAIR_COUNT):
        dy, dx = dys[pair], dxs[pair]
        directions[pair] = compute_orientation(dy, dx) * np.float32(_ANGLE_STEPS)
        distances[pair] = np.sqrt(dy * dy + dx * dx)
        distance_sum += distances[pair]

    # Row t holds the keys of the vectors from point t to the other points.
    keys = np.empty((SAMPLE_COUNT, SAMPLE_COUNT - 1), np.uint32)
    for pair in range(_PAIR_COUNT):
        direction = np.uint32(directions[pair]) % _ANGLE_STEPS
        flag = _FAR_FLAG if distances[pair] * np.float32(_PAIR_COUNT) > distance_sum else 0
        keys[_PAIR_FIRST[pair], _PAIR_SECOND[pair] - 1] = direction + flag
        keys[_PAIR_SECOND[pair], _PAIR_FIRST[pair]] = (direction + _ANGLE_STEPS // 2) % _ANGLE_STEPS + flag

    counts = np.zeros((SAMPLE_COUNT, BINS_PER_SAMPLE), np.int32)
    table_offsets = np.empty(SAMPLE_COUNT, np.uint32)
    for a in range(SAMPLE_COUNT - 1):
        for t in range(SAMPLE_COUNT):
            is_far, direction = keys[t, a] // _FAR_FLAG, keys[t, a] % _FAR_FLAG
            table_offsets[t] = 2 * _FAR_FLAG * is_far + _ANGLE_STEPS - direction
            angle = (direction + _ANGLE_STEPS - _FIRST_SECTOR_STEPS) % _ANGLE_STEPS
            counts[t, _TRIANGLE_BINS + _ANGLE_BINS * is_far + angle // (_ANGLE_STEPS // _ANGLE_BINS)] += 1
        # t is the innermost loop, so that no increment depends on the previous one.
        for b in range(a + 1, SAMPLE_COUNT - 1):
            for t in range(SAMPLE_COUNT):
                counts[t, _TRIANGLE_TABLE[np.uint64(table_offsets[t] + keys[t, b])]] += 1
    for t in range(SAMPLE_COUNT):
        for i in range(_TRIANGLE_BINS):
            out[t * BINS_PER_SAMPLE + i] = np.float32(counts[t, i]) * _TRIANGLE_WEIGHT
        for i in range(_TRIANGLE_BINS, BINS_PER_SAMPLE):
            out[t * BINS_PER_SAMPLE + i] = np.float32(counts[t, i]) * _CONTEXT_WEIGHT
