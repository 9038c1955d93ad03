"""Selecting one object's pixels from a thresholded map, across any occluder that splits it."""

import numpy as np
import scipy

from shapefinder.core.runtime.arrays import Array

# A further component is part of the object if this fraction of it lies inside the expected mask.
_MIN_INSIDE_FRACTION = 0.6
# Relative to the main component's overlap with the expected mask. Smaller components are noise.
_MIN_RELATIVE_OVERLAP = 0.1
# A bridge holds the pixels whose distances to its two ends add up to at most this multiple of the gap.
_MAX_DETOUR_RATIO = 1.3
_DETOUR_TOLERANCE_PIXELS = 2


def select_object_mask(foreground: Array, expected_mask: Array) -> tuple[Array, Array]:
    """Return the components of `foreground` that form one object, and the bridges between them.

    Parameters
    ----------
    foreground : (rows, columns) ndarray of bool
        With at least one true pixel.
    expected_mask : (rows, columns) ndarray of bool
        The object's approximate region.

    Returns
    -------
    visible : (rows, columns) ndarray of bool
        The component that overlaps `expected_mask` most, and the large ones that lie mostly inside it.
    bridges : (rows, columns) ndarray of bool
        Background pixels that connect those components.
    """
    labels, label_count = scipy.ndimage.label(foreground)
    overlaps = np.bincount(labels[expected_mask], minlength=label_count + 1)[1:]
    main_index, *other_indices = np.argsort(-overlaps, kind="stable")
    visible, bridges = labels == 1 + main_index, np.zeros_like(foreground)
    for index in other_indices:
        if overlaps[index] <= _MIN_RELATIVE_OVERLAP * overlaps[main_index]:
            break
        component = labels == 1 + index
        if overlaps[index] >= _MIN_INSIDE_FRACTION * np.count_nonzero(component):
            detours = scipy.ndimage.distance_transform_edt(~visible) + scipy.ndimage.distance_transform_edt(
                ~component
            )
            bridges |= detours <= _MAX_DETOUR_RATIO * detours.min() + _DETOUR_TOLERANCE_PIXELS
            visible |= component
    return visible, bridges & ~visible
