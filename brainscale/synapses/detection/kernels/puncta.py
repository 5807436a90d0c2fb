"""Compiled kernels for puncta in a smoothed (z, y, x) image: their places, heights and sizes.

`find_puncta` finds local maxima, `reject_artefacts` drops those that are no puncta, `signal_near` measures
them in other channels, and `outline` measures the extent at half of the height. `partner_signals` looks for a
partner, beside each punctum and at the decoy points that `place_decoys` picks. `contrasts_at` serves the
check of focus.

Points and steps are (n, 3) int64 voxels. A `ring` holds one step of each opposite pair around a point. Voxels
that were not imaged are minus infinity.

Each public kernel does a whole step, because threads wait for each other at every return to Python. The
kernels call each other, and must share this file: Numba's cache does not notice a change in another one.
"""

from typing import NamedTuple

import numba
import numpy as np

from brainscale.synapses.detection.kernels.smoothing import WHOLE_SHARE, Coverage

# Two maxima are separate puncta only if the brightness between them dips by this share of the height.
_LEAST_DIP = 0.15
# A maximum is a hot pixel if its one pixel's excess explains more than this share of its height.
_HOT_PIXEL_SHARE = 0.7
# Where smoothing gives the central pixel more weight than this, pixels are too wide for that test.
_MOST_CENTRE_WEIGHT = 0.55
NO_DECOY = 255
"""Stands for the cover of a decoy point that is not used. It is above any punctum's."""


class Puncta(NamedTuple):
    """One channel's puncta: their voxels `at` (n, 3), and their `heights` above the background."""

    at: np.ndarray
    heights: np.ndarray
    sections: np.ndarray
    """Where each peaks before smoothing along z, which draws maxima to the faces of a stack."""


@numba.njit(cache=True, nogil=True)
def find_puncta(
    image: np.ndarray, threshold: float, darkest: float, ring: np.ndarray, reach: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the maxima that are higher than `threshold`, and their heights. No voxel is below `darkest`.

    A maximum is part of a brighter one within `reach` unless 15% of its height is lost between them.
    """
    points, count = np.empty((0, 3), np.int64), 2**14
    while count > len(points):  # If the maxima did not fit, search again with room for them all.
        points = np.empty((count, 3), np.int64)
        count = _maxima(image, np.float32(darkest + 0.999 * threshold), points)
    points = points[:count]
    heights, drops = heights_at(image, points, ring), np.empty(count, np.float32)
    for row in range(count):
        drops[row] = np.float32(_LEAST_DIP) * heights[row] * (heights[row] > np.float32(threshold))
    sizes, kept = _flood_fill(image, points, drops, reach, np.bool_(False))[0], 0
    for row in range(count):
        for axis in range(3):
            points[kept, axis] = points[row, axis]
        heights[kept] = heights[row]
        kept += sizes[row] > 0
    return points[:kept], heights[:kept]


@numba.njit(cache=True, nogil=True)
def reject_artefacts(
    raw: np.ndarray,
    flat: np.ndarray,
    points: np.ndarray,
    heights: np.ndarray,
    threshold: float,
    coverage: Coverage,
    ring: np.ndarray,
    centre_weight: float,
    climb: int,
    separation: np.ndarray,
) -> Puncta:
    """Return the maxima that are puncta.

    A maximum is dropped if it is faint and on the rim of the tissue, is a hot pixel, or has a higher one
    within `separation`. `flat` is the `raw` image smoothed within each section only. `centre_weight` is the
    weight that this gives a pixel itself, and `climb` is the most sections by which smoothing can move a
    peak.
    """
    scores, shares = np.empty(len(points)), imaged_shares(coverage, points)
    flat_heights = heights if len(flat) == 1 else heights_at(flat, points, ring)
    for row in range(len(points)):
        z, y, x = points[row, 0], points[row, 1], points[row, 2]
        # What lies beyond the imaged tissue counts as background, so a faint punctum on its rim is none.
        is_faint = heights[row] * shares[row] <= threshold
        # Optics spread a punctum over its neighbours, unlike a camera's hot pixel. Wide pixels hide this.
        spike = _excess_over_neighbours(raw, z, y, x) * centre_weight * (centre_weight <= _MOST_CENTRE_WEIGHT)
        scores[row] = -np.inf if is_faint or spike > _HOT_PIXEL_SHARE * flat_heights[row] else heights[row]
    is_suppressed, kept = suppressed(points, scores, separation), 0
    found = Puncta(np.empty_like(points), np.empty_like(heights), np.empty(len(points), np.int64))
    for row in range(len(points)):
        if scores[row] > -np.inf and not is_suppressed[row]:
            z, y, x = points[row, 0], points[row, 1], points[row, 2]
            found.at[kept, 0], found.at[kept, 1], found.at[kept, 2] = z, y, x
            found.heights[kept], found.sections[kept] = heights[row], _brightest_section(flat, z, y, x, climb)
            kept += 1
    return Puncta(found.at[:kept], found.heights[:kept], found.sections[:kept])


@numba.njit(cache=True, nogil=True)
def signal_near(
    image: np.ndarray,
    points: np.ndarray,
    stays: np.ndarray,
    ring: np.ndarray,
    steps: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the brightest voxel within `steps` of each point, and its height.

    A point that `stays` is measured where it is.
    """
    _, height, width = image.shape
    places, values = np.empty((len(points), 3), np.int64), image.ravel()
    offsets, reach = _flat_offsets(steps, height, width)
    for row in range(len(points)):
        z, y, x = points[row, 0], points[row, 1], points[row, 2]
        if stays[row]:
            best = len(steps) // 2
        elif _is_clear(image.shape, z, y, x, reach):
            at = (z * height + y) * width + x
            best = _step_to(_greatest(values, at, offsets), values, at, offsets)
        else:
            best = _brightest_step_at_edge(image, z, y, x, steps)
        for axis in range(3):
            places[row, axis] = points[row, axis] + steps[best, axis]
    return places, heights_at(image, places, ring)


@numba.njit(cache=True, nogil=True)
def partner_signals(
    image: np.ndarray,
    points: np.ndarray,
    may_pair: np.ndarray,
    decoys: np.ndarray,
    has_room: np.ndarray,
    dimmest: float,
    per_step: np.float32,
    coverage: Coverage,
    ring: np.ndarray,
    steps: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Look for signal within `steps` of each point that `may_pair`, and of its `decoys` where it `has_room`.

    Returns two (point, 1 + decoy) arrays: the signal times `per_step` as a byte, and the index of the step to
    the brightest voxel. The signal is that voxel's height, lessened on the tissue's rim, where fewer voxels
    are averaged and noise reaches higher. Both are 0 where no voxel passes `dimmest`, and without room.
    """
    _, height, width = image.shape
    values, (offsets, reach) = image.ravel(), _flat_offsets(steps, height, width)
    codes = np.zeros((len(points), 1 + len(decoys)), np.uint8)
    bests = np.zeros(codes.shape, np.int32)
    cells, places = np.empty(codes.size, np.uint64), np.empty((codes.size, 3), np.int64)
    count = 0
    for row in range(len(points)):
        for place in range(codes.shape[1] if may_pair[row] else 0):
            z, y, x = points[row, 0], points[row, 1], points[row, 2]
            if place:
                if not has_room[row, place - 1]:
                    continue
                y, x = y + decoys[place - 1, 1], x + decoys[place - 1, 2]
            if _is_clear(image.shape, z, y, x, reach):
                at = (z * height + y) * width + x
                top = _greatest(values, at, offsets)
                if not top > np.float32(dimmest):  # Most places in a sparse image are dark.
                    continue
                best = _step_to(top, values, at, offsets)
            else:
                best = _brightest_step_at_edge(image, z, y, x, steps)
            cells[count], bests[row, place] = row * codes.shape[1] + place, best
            places[count, 0] = z + steps[best, 0]
            places[count, 1] = y + steps[best, 1]
            places[count, 2] = x + steps[best, 2]
            count += 1
    signals, shares = heights_at(image, places[:count], ring), imaged_shares(coverage, places[:count])
    flat_codes = codes.ravel()
    for row in range(count):
        signal = signals[row] if shares[row] >= 1 else np.float32(signals[row] * np.sqrt(shares[row]))
        flat_codes[cells[row]] = min(np.ceil(signal * per_step), 255) if signal > 0 else 0
    return codes, bests


@numba.njit(cache=True, nogil=True)
def paired_steps(
    codes: np.ndarray, bests: np.ndarray, is_counted: np.ndarray, least: int, steps: int
) -> np.ndarray:
    """Count the decoys with a partner at each of so many `steps`, from what `partner_signals` gave.

    Those count that pass `least`, around the points that are `is_counted`.
    """
    counts = np.zeros(steps, np.int64)
    for row in range(len(codes)):
        for decoy in range(codes.shape[1] - 1 if is_counted[row] else 0):
            counts[bests[row, decoy + 1]] += codes[row, decoy + 1] > least
    return counts


@numba.njit(cache=True, nogil=True)
def _is_clear(shape: tuple[int, ...], z: int, y: int, x: int, reach: tuple[int, int, int]) -> bool:
    """Return whether all that is within `reach` of a voxel lies inside the image."""
    is_clear = (reach[0] <= z) & (z < shape[0] - reach[0])
    return (
        is_clear & (reach[1] <= y) & (y < shape[1] - reach[1]) & (reach[2] <= x) & (x < shape[2] - reach[2])
    )


@numba.njit(cache=True, nogil=True)
def _greatest(values: np.ndarray, at: int, offsets: np.ndarray) -> np.float32:
    """Return the greatest of the flattened `values` at `offsets` from `at`. Their number must be odd.

    Two running maxima do not wait for each other.
    """
    first = second = values[np.uint64(at + offsets[0])]
    for step in range(1, len(offsets), 2):
        one = values[np.uint64(at + offsets[np.uint64(step)])]
        other = values[np.uint64(at + offsets[np.uint64(step + 1)])]
        first = one if one > first else first
        second = other if other > second else second
    return max(first, second)


@numba.njit(cache=True, nogil=True)
def _step_to(value: np.float32, values: np.ndarray, at: int, offsets: np.ndarray) -> int:
    """Return the index of the first of the `offsets` from `at` that leads to `value`.

    If nothing there was imaged, it is the middle one, which stays in place.
    """
    for step in range(len(offsets) if value > -np.inf else 0):
        if values[np.uint64(at + offsets[step])] == value:
            return step
    return len(offsets) // 2


@numba.njit(cache=True, nogil=True)
def _brightest_step_at_edge(image: np.ndarray, z: int, y: int, x: int, steps: np.ndarray) -> int:
    """Return the index of the step to the brightest voxel, where some steps lead out of the image."""
    depth, height, width = image.shape
    top, best = np.float32(-np.inf), len(steps) // 2
    for step in range(len(steps)):
        to_z, to_y, to_x = z + steps[step, 0], y + steps[step, 1], x + steps[step, 2]
        if 0 <= to_z < depth and 0 <= to_y < height and 0 <= to_x < width and image[to_z, to_y, to_x] > top:
            top, best = image[to_z, to_y, to_x], step
    return best


@numba.njit(cache=True, nogil=True)
def paint_covers(
    covers: np.ndarray, points: np.ndarray, codes: np.ndarray, steps: np.ndarray, shares: np.ndarray
) -> None:
    """In place: raise the (z, y, x) bytes of `covers` to `shares` of each point's code, `steps` away."""
    depth, height, width = covers.shape
    values, (offsets, reach) = covers.ravel(), _flat_offsets(steps, height, width)
    by_code = np.empty((NO_DECOY, len(steps)), np.uint8)
    for code in range(NO_DECOY):
        for step in range(len(steps)):
            by_code[code, step] = np.uint8(code * shares[step] + 0.5)
    for row in range(len(points)):
        z, y, x, painted = points[row, 0], points[row, 1], points[row, 2], by_code[codes[row]]
        at = (z * height + y) * width + x
        if _is_clear(covers.shape, z, y, x, reach):
            for step in range(len(steps)):
                place = np.uint64(at + offsets[step])
                values[place] = max(values[place], painted[step])
            continue
        for step in range(len(steps)):
            to_z, to_y, to_x = z + steps[step, 0], y + steps[step, 1], x + steps[step, 2]
            if 0 <= to_z < depth and 0 <= to_y < height and 0 <= to_x < width:
                covers[to_z, to_y, to_x] = max(covers[to_z, to_y, to_x], painted[step])


@numba.njit(cache=True, nogil=True)
def place_decoys(
    points: np.ndarray,
    wanted: np.ndarray,
    steps: np.ndarray,
    labels: np.ndarray,
    imaged: np.ndarray,
    covers: np.ndarray,
) -> np.ndarray:
    """Return (point, step): the `covers` at the first `wanted` steps that lead to tissue like the point's.

    That is an `imaged` voxel with the point's own value in `labels`; or, if a region is too small to hold
    any, every imaged one. The other steps get `NO_DECOY`. The three images are (z, y, x).
    """
    _, height, width = imaged.shape
    found = np.full((len(points), len(steps)), NO_DECOY, np.uint8)
    for row in range(len(points)):
        z, y, x = points[row, 0], points[row, 1], points[row, 2]
        placed, label = 0, labels[z, y, x]
        for any_region in (False, True):
            for step in range(len(steps)):
                if placed == wanted[row]:
                    break
                to_y, to_x = y + steps[step, 1], x + steps[step, 2]
                is_inside = 0 <= to_y < height and 0 <= to_x < width and imaged[z, to_y, to_x]
                if is_inside and (any_region or labels[z, to_y, to_x] == label):
                    found[row, step] = covers[z, to_y, to_x]
                    placed += 1
            if placed:
                break
    return found


@numba.njit(cache=True, nogil=True)
def contrasts_at(image: np.ndarray, points: np.ndarray, ring: np.ndarray) -> np.ndarray:
    """Return how far each point is above the mean of a ring around it; NaN unless all of that was imaged."""
    _, height, width = image.shape
    contrasts, values = np.full(len(points), np.nan, np.float32), image.ravel()
    offsets, reach = _flat_offsets(ring, height, width)
    for row in range(len(points)):
        z, y, x = points[row, 0], points[row, 1], points[row, 2]
        if _is_clear(image.shape, z, y, x, reach):
            at, around = (z * height + y) * width + x, np.float32(0)
            for offset in offsets:
                around += values[np.uint64(at - offset)] + values[np.uint64(at + offset)]
            if around > -np.inf:
                contrasts[row] = values[at] - around / (2 * len(offsets))
    return contrasts


@numba.njit(cache=True, nogil=True)
def outline(
    image: np.ndarray, points: np.ndarray, heights: np.ndarray, reach: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return how many voxels around each point pass half of its height, and the step to their centre.

    The outline runs downhill only, so it stops at a neighbour, and at most `reach` voxels along each axis.
    """
    drops = np.empty_like(heights)
    for row in range(len(drops)):
        drops[row] = heights[row] / 2
    return _flood_fill(image, points, drops, reach, np.bool_(True))


@numba.njit(cache=True, nogil=True)
def imaged_shares(coverage: Coverage, points: np.ndarray) -> np.ndarray:
    """Return the share of the smoothing weights around each point that lies on imaged voxels."""
    (by_z, by_y, by_x, rows, by_voxel), shares = coverage, np.empty(len(points))
    ranks = np.full(len(by_y), -1)
    for rank in range(len(rows)):
        ranks[rows[rank]] = rank
    for row in range(len(points)):
        z, y, x = points[row, 0], points[row, 1], points[row, 2]
        shares[row] = by_z[z] * by_y[y] * by_x[x]
        if ranks[y] >= 0 and by_voxel[z, ranks[y], x] < WHOLE_SHARE:
            shares[row] *= by_voxel[z, ranks[y], x]
    return shares


@numba.njit(cache=True, nogil=True)
def _brightest_section(flat: np.ndarray, z: int, y: int, x: int, most_steps: int) -> int:
    """Climb along z from a voxel to the section in which its pixel is brightest."""
    for _ in range(most_steps):
        for other in (max(z - 1, 0), min(z + 1, len(flat) - 1)):
            z = other if flat[other, y, x] > flat[z, y, x] else z
    return z


@numba.njit(cache=True, nogil=True)
def _maxima(image: np.ndarray, least: np.float32, points: np.ndarray) -> int:
    """Count the voxels over `least` that none of their 26 neighbours passes, and keep those that fit."""
    depth, height, width = image.shape
    count = 0
    # A vectorized test marks the maxima of a row. The marks are sparse, so they are scanned eight at a time.
    marks = np.zeros(-(-width // 8) * 8, np.uint8)
    eights, marked, columns = (
        marks.view(np.uint64),
        np.empty(width + 1, np.uint32),
        np.empty(width + 8, np.uint32),
    )
    for z in range(depth):
        for y in range(height):
            row, above, below = image[z, y], image[z, max(y - 1, 0)], image[z, min(y + 1, height - 1)]
            for x in range(width - 2):
                top = row[x + 1]
                marks[x + 1] = (
                    ((top > least) & (top > row[x]) & (top >= row[x + 2]))
                    & ((top >= above[x]) & (top >= above[x + 1]) & (top >= above[x + 2]))
                    & ((top >= below[x]) & (top >= below[x + 1]) & (top >= below[x + 2]))
                )
            marks[0], marks[width - 1] = row[0] > least, row[width - 1] > least
            # Each place is written, and kept only if it is marked: branches are slow here.
            groups = found = 0
            for eight in range(len(eights)):
                marked[np.uint64(groups)] = eight
                groups += eights[eight] != 0
            for group in range(groups):
                for bit in range(8):
                    column = np.uint64(8 * marked[group] + bit)
                    columns[np.uint64(found)] = column
                    found += marks[column] != 0
            for index in range(found):
                x = int(np.int64(columns[index]))
                brightest = row[x]
                if depth > 1 or x == 0 or x == width - 1:
                    for near_z in range(max(z - 1, 0), min(z + 2, depth)):
                        for near_y in range(max(y - 1, 0), min(y + 2, height)):
                            for near_x in range(max(x - 1, 0), min(x + 2, width)):
                                brightest = max(brightest, image[near_z, near_y, near_x])
                if brightest == row[x]:
                    if count < len(points):
                        points[count, 0], points[count, 1], points[count, 2] = z, y, x
                    count += 1
    return count


@numba.njit(cache=True, nogil=True)
def _excess_over_neighbours(raw: np.ndarray, z: int, y: int, x: int) -> np.float32:
    """Return how much brighter a pixel is than the four beside it. At a side they are mirrored."""
    _, height, width = raw.shape
    up, down = min(abs(y - 1), height - 1), max(height - 1 - abs(height - 2 - y), 0)
    left, right = min(abs(x - 1), width - 1), max(width - 1 - abs(width - 2 - x), 0)
    beside = np.fmax(np.fmax(raw[z, up, x], raw[z, down, x]), np.fmax(raw[z, y, left], raw[z, y, right]))
    return np.float32(raw[z, y, x]) - np.float32(beside)


@numba.njit(cache=True, nogil=True)
def heights_at(image: np.ndarray, points: np.ndarray, ring: np.ndarray) -> np.ndarray:
    """Return how far each point is above its local background, or 0 if it is not.

    The background is measured on a ring around the point. Each pair of opposite points counts as its brighter
    end, and the darkest pair is taken. So the rim of a cell body is no punctum, and neighbouring puncta do
    not raise the background.
    """
    _, height, width = image.shape
    heights, values = np.empty(len(points), np.float32), image.ravel()
    offsets, reach = _flat_offsets(ring, height, width)
    for row in range(len(points)):
        z, y, x = points[row, 0], points[row, 1], points[row, 2]
        at, background = (z * height + y) * width + x, np.float32(np.inf)
        is_clear = (reach[1] <= y) & (y < height - reach[1]) & (reach[2] <= x) & (x < width - reach[2])
        for pair in range(len(ring)):
            if is_clear:
                brighter = max(values[np.uint64(at - offsets[pair])], values[np.uint64(at + offsets[pair])])
            else:
                brighter = np.float32(-np.inf)
                for side in range(-1, 2, 2):
                    if 0 <= y + side * ring[pair, 1] < height and 0 <= x + side * ring[pair, 2] < width:
                        brighter = max(brighter, values[at + side * offsets[pair]])
            if brighter > -np.inf:
                background = min(background, brighter)
        heights[row] = max(values[at] - background, np.float32(0))
    return heights


@numba.njit(cache=True, nogil=True)
def _flat_offsets(steps: np.ndarray, height: int, width: int) -> tuple[np.ndarray, tuple[int, int, int]]:
    """Return the steps as distances in memory, and the longest along each axis."""
    offsets, most_z, most_y, most_x = np.empty(len(steps), np.int64), 0, 0, 0
    for step in range(len(steps)):
        z, y, x = steps[step, 0], steps[step, 1], steps[step, 2]
        offsets[step] = (z * height + y) * width + x
        most_z, most_y, most_x = max(most_z, abs(z)), max(most_y, abs(y)), max(most_x, abs(x))
    return offsets, (most_z, most_y, most_x)


@numba.njit(cache=True, nogil=True)
def _flood_fill(
    image: np.ndarray, points: np.ndarray, drops: np.ndarray, reach: np.ndarray, downhill: np.bool_
) -> tuple[np.ndarray, np.ndarray]:
    """Fill outward from each point, breadth first, over the voxels within `drops` of its value.

    Returns the number of voxels filled, and the step (z, y, x) to their centre of mass. The fill stays within
    `reach` voxels along each axis. If it does not run `downhill` only, the number is 0 once it meets a
    brighter voxel, or an equal one earlier in memory: the point is then part of another punctum.
    """
    depth, height, width = image.shape
    sizes, centres, values = np.zeros(len(points), np.int64), np.zeros((len(points), 3)), image.ravel()
    # The cells of a box around the point, with the step to each, and the last point whose flood met it.
    rows, columns = 2 * reach[1] + 1, 2 * reach[2] + 1
    cells = (2 * reach[0] + 1) * rows * columns
    steps, seen_by = np.empty((cells, 3), np.int64), np.zeros(cells, np.int64)
    for cell in range(cells):
        steps[cell, 0], steps[cell, 1] = (
            cell // (rows * columns) - reach[0],
            cell // columns % rows - reach[1],
        )
        steps[cell, 2] = cell % columns - reach[2]
    queue = np.empty(cells + 1, np.uint64)
    for row in range(len(points)):
        z, y, x = points[row, 0], points[row, 1], points[row, 2]
        low_z, high_z = -min(reach[0], z), min(reach[0], depth - 1 - z)
        low_y, high_y = -min(reach[1], y), min(reach[1], height - 1 - y)
        low_x, high_x = -min(reach[2], x), min(reach[2], width - 1 - x)
        top = image[z, y, x]
        level, done, count = top - drops[row], 0, 1 if drops[row] > 0 else 0
        mass = sum_z = sum_y = sum_x = 0.0
        queue[0], seen_by[cells // 2] = cells // 2, row + 1
        while done < count:
            current = queue[np.uint64(done)]
            cell, deeper, down, along = (
                int(np.int64(current)),
                steps[current, 0],
                steps[current, 1],
                steps[current, 2],
            )
            at = ((z + deeper) * height + y + down) * width + x + along
            value = values[np.uint64(at)]
            if not downhill and (value > top or (value == top and cell < cells // 2)):
                count = 0
                break
            weight = value - level
            mass += weight
            sum_z, sum_y, sum_x = sum_z + weight * deeper, sum_y + weight * down, sum_x + weight * along
            # From a point on the flank of a punctum, the flood may first climb it.
            highest = value if downhill and value < top else np.float32(np.inf)
            for is_in_box, near, place in (
                (along > low_x, cell - 1, at - 1),
                (along < high_x, cell + 1, at + 1),
                (down > low_y, cell - columns, at - width),
                (down < high_y, cell + columns, at + width),
                (deeper > low_z, cell - rows * columns, at - height * width),
                (deeper < high_z, cell + rows * columns, at + height * width),
            ):
                if is_in_box:
                    # The neighbour is always written, but only counted if it joins: branches are slow here.
                    other, last = values[np.uint64(place)], seen_by[np.uint64(near)]
                    joins = (other >= level) & (other <= highest) & (last <= row)
                    queue[np.uint64(count)], seen_by[np.uint64(near)] = near, max(last, (row + 1) * joins)
                    count += joins
            done += 1
        sizes[row] = count
        if mass > 0:
            centres[row, 0], centres[row, 1], centres[row, 2] = sum_z / mass, sum_y / mass, sum_x / mass
    return sizes, centres


@numba.njit(cache=True, nogil=True)
def suppressed(points: np.ndarray, scores: np.ndarray, separation: np.ndarray) -> np.ndarray:
    """Non-maximum suppression: return whether each point has a higher score within `separation`.

    `separation` is the (z, y, x) radius of an ellipsoid, in voxels. Of equal scores, the leftmost wins.
    """
    is_suppressed, by_y = np.zeros(len(points), np.bool_), _order_by_row(points)
    per_z, per_y, per_x = 1 / separation[0], 1 / separation[1], 1 / separation[2]
    for rank in range(len(points)):
        first = by_y[rank]
        for later in range(rank + 1, len(points)):
            second = by_y[later]
            down = (points[second, 1] - points[first, 1]) * per_y
            if down > 1 + 1e-6:
                break
            deeper = (points[second, 0] - points[first, 0]) * per_z
            along = (points[second, 2] - points[first, 2]) * per_x
            if deeper * deeper + down * down + along * along <= 1 + 1e-6:
                is_first_best = (scores[first], along, second) > (scores[second], 0.0, first)
                is_suppressed[second if is_first_best else first] = True
    return is_suppressed


@numba.njit(cache=True, nogil=True)
def _order_by_row(points: np.ndarray) -> np.ndarray:
    """Return the points' order by y, by counting sort. NumPy's sorts take seconds to compile."""
    rows = 0
    for point in range(len(points)):
        rows = max(rows, points[point, 1] + 1)
    starts, order = np.zeros(rows + 1, np.int64), np.empty(len(points), np.int64)
    for point in range(len(points)):
        starts[points[point, 1] + 1] += 1
    for y in range(rows):
        starts[y + 1] += starts[y]
    for point in range(len(points)):
        order[starts[points[point, 1]]] = point
        starts[points[point, 1]] += 1
    return order
