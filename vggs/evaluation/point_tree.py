"""Exact neighbour searches among millions of points.

Sparse views leave much of a scan far from the mesh. SciPy's k-d tree bounds a node by its splitting planes,
which reach out into empty space, and is slow for such queries; this one keeps each node's tight box.
"""

import numba
import numpy as np

_LEAF_SIZE = 16
"""The most points in a leaf."""
_QUERIES_PER_TASK = 512
"""Consecutive queries that one thread takes."""
_STACK_SIZE = 64
"""The nodes that a search may have put off: more than any tree has levels."""


class PointTree:
    """A balanced tree in heap order: node n has children 2n and 2n + 1, and the root is 1."""

    def __init__(self, points: np.ndarray) -> None:
        """`points` (N, 3) must be finite. `self.points` holds them again, with neighbours adjacent."""
        self.points = np.array(points, np.float64, order="C")
        self._depth = (len(points) // _LEAF_SIZE).bit_length()
        self._boxes = np.empty((2 << self._depth, 2, 3))
        for level in range(self._depth + 1):
            _build_level(self.points, self._boxes, level, level < self._depth)

    def nearest(self, queries: np.ndarray, limit: float) -> tuple[np.ndarray, np.ndarray]:
        """Distances (M,) and rows of `self.points` (M,); inf and -1 where none is closer than `limit`.

        Fastest when consecutive queries (M, 3) lie close together.
        """
        queries = np.ascontiguousarray(queries, np.float64)
        distances, rows = np.empty(len(queries)), np.empty(len(queries), np.int64)
        with numba.parallel_chunksize(8):
            _find_nearest(self.points, self._boxes, self._depth, queries, float(limit), distances, rows)
        return distances, rows

    def thinned(self, radius: float, ranks: np.ndarray) -> np.ndarray:
        """In order of `ranks` (N,), keep each point that has no kept point within `radius`."""
        return self.points[_thin(self.points, self._boxes, self._depth, float(radius), ranks)]


@numba.njit(inline="always")
def _rows_of(node: int, level: int, count: int) -> tuple[int, int]:
    place = node - (1 << level)
    return (place * count) >> level, ((place + 1) * count) >> level


@numba.njit(inline="always")
def _to_point2(points: np.ndarray, row: int, x: float, y: float, z: float) -> float:
    return (points[row, 0] - x) ** 2 + (points[row, 1] - y) ** 2 + (points[row, 2] - z) ** 2


@numba.njit(inline="always")
def _to_box2(boxes: np.ndarray, node: int, x: float, y: float, z: float) -> float:
    dx = min(max(x, boxes[node, 0, 0]), boxes[node, 1, 0]) - x
    dy = min(max(y, boxes[node, 0, 1]), boxes[node, 1, 1]) - y
    dz = min(max(z, boxes[node, 0, 2]), boxes[node, 1, 2]) - z
    return dx * dx + dy * dy + dz * dz


@numba.njit
def _partition(points: np.ndarray, first: int, last: int, middle: int, axis: int) -> None:
    """Quickselect: reorder rows first..last so that none before `middle` exceeds any after it."""
    state = 1
    while first < last:
        # A pseudo-random pivot keeps gridded and sorted clouds linear.
        state = state * 48271 % 2147483647
        pivot = points[first + state % (last - first + 1), axis]
        left, right = first, last
        while left <= right:
            while points[left, axis] < pivot:
                left += 1
            while points[right, axis] > pivot:
                right -= 1
            if left <= right:
                for k in range(3):
                    points[left, k], points[right, k] = points[right, k], points[left, k]
                left += 1
                right -= 1
        if right < middle:
            first = left
        if middle < left:
            last = right


@numba.njit(parallel=True, cache=True)
def _build_level(points: np.ndarray, boxes: np.ndarray, level: int, split: bool) -> None:
    for task in numba.prange(1 << level):
        node = (1 << level) + int(np.int64(task))  # prange counts unsigned, which mixes to float.
        start, end = _rows_of(node, level, len(points))
        widest, widest_side = 0, 0.0
        for axis in range(3):
            low, high = np.inf, -np.inf
            for row in range(start, end):
                low, high = min(low, points[row, axis]), max(high, points[row, axis])
            boxes[node, 0, axis], boxes[node, 1, axis] = low, high
            if high - low > widest_side:
                widest, widest_side = axis, high - low
        if split:
            _partition(points, start, end - 1, _rows_of(2 * node, level + 1, len(points))[1], widest)


@numba.njit(parallel=True, cache=True)
def _find_nearest(
    points: np.ndarray,
    boxes: np.ndarray,
    depth: int,
    queries: np.ndarray,
    limit: float,
    distances: np.ndarray,
    rows: np.ndarray,
) -> None:
    for task in numba.prange((len(queries) + _QUERIES_PER_TASK - 1) // _QUERIES_PER_TASK):
        stack, gaps2 = np.empty(_STACK_SIZE, np.int64), np.empty(_STACK_SIZE)
        first = int(np.int64(task)) * _QUERIES_PER_TASK
        for query in range(first, min(first + _QUERIES_PER_TASK, len(queries))):
            x, y, z = queries[query, 0], queries[query, 1], queries[query, 2]
            best, best2 = -1, limit * limit
            stack[0], gaps2[0], height = 1, 0.0, 1
            while height:
                height -= 1
                node, gap2 = stack[height], gaps2[height]
                while gap2 < best2 and node < 1 << depth:
                    left2, right2 = _to_box2(boxes, 2 * node, x, y, z), _to_box2(boxes, 2 * node + 1, x, y, z)
                    node, gap2 = 2 * node + (right2 < left2), min(left2, right2)
                    stack[height], gaps2[height] = node ^ 1, max(left2, right2)
                    height += gaps2[height] < best2
                if gap2 < best2:
                    start, end = _rows_of(node, depth, len(points))
                    for row in range(start, end):
                        distance2 = _to_point2(points, row, x, y, z)
                        best = row if distance2 < best2 else best
                        best2 = min(best2, distance2)
            distances[query], rows[query] = np.sqrt(best2) if best >= 0 else np.inf, best


@numba.njit(cache=True)
def _thin(points: np.ndarray, boxes: np.ndarray, depth: int, radius: float, ranks: np.ndarray) -> np.ndarray:
    """A point is kept once it outranks all its undecided neighbours, which are then dropped.

    That keeps the same points as a pass in order of rank, whose jumps through memory would miss the cache.
    """
    kept, undecided = np.zeros(len(points), np.bool_), np.ones(len(points), np.bool_)
    stack, neighbours = np.empty(_STACK_SIZE, np.int64), np.empty(len(points), np.int64)
    for origin in range(len(points)):
        center = origin
        while undecided[origin]:
            x, y, z = points[center, 0], points[center, 1], points[center, 2]
            stack[0], height, count, first = 1, 1, 0, center
            while height:
                height -= 1
                node = stack[height]
                if node < 1 << depth:
                    for child in range(2 * node, 2 * node + 2):
                        stack[height] = child
                        height += _to_box2(boxes, child, x, y, z) <= radius * radius
                    continue
                start, end = _rows_of(node, depth, len(points))
                for row in range(start, end):
                    if undecided[row] & (_to_point2(points, row, x, y, z) <= radius * radius):
                        neighbours[count] = row
                        count += 1
                        first = row if ranks[row] < ranks[first] else first
            if first == center:
                kept[center], first = True, origin
                for index in range(count):
                    undecided[neighbours[index]] = False
            center = first
    return kept
