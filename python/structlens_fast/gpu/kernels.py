"""The four Triton kernels of forward trees. `fused` launches them, and explains the method.

A *row* counts tokens through all items, as item * n + token. Padding is never read.
"""

import triton
import triton.language as tl

ROWS = tl.constexpr(16)  # that one program prepares or links
COLUMNS = tl.constexpr(256)  # that it reads at a time
SIDE = tl.constexpr(128)  # queries, and keys, in a tile
DEPTH = tl.constexpr(64)  # columns in one tensor-core step
BAND = tl.constexpr(8)  # tiles of queries that run together, and so share keys in the cache
WORD = tl.constexpr(32)  # keys in one mask
WORDS = tl.constexpr(4)  # masks in one tile
SCAN = tl.constexpr(128)  # masks that `decide` reads at a time
SPAN = tl.constexpr(1024)  # columns that it reads at a time

INFINITY = tl.constexpr(float("inf"))
# Below the first, a row is scaled as if it were that large. Past the second, squares may overflow.
LEAST_PEAK = tl.constexpr(2.0**-40)
MOST_PEAK = tl.constexpr(2.0**40)
UNDERFLOW = tl.constexpr(2.0**-80)  # what that floor may add to the error of a squared distance
EXPONENT_BITS = tl.constexpr(0x7F800000)
MANTISSA_WIDTH = tl.constexpr(23)
EXPONENT_BIAS = tl.constexpr(127)
PEAK_TO_STEP = tl.constexpr(2.0**-13)  # a row's peak then lies near the top of float16's range
# Per term, by how much two float64 sums of the same terms in different orders may differ.
TIE_PER_TERM = tl.constexpr(2.0**-50)


@triton.jit
def prepare(
    states, lengths, centres, factors, rounded, norms, steps, hashes, flags, n, d, padded, total
):
    """Centre each row and round it to float16 multiples of its step. Flag values out of range."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    exists = row < total
    item = row // n
    real = exists & (row % n < tl.load(lengths + item, exists, 0))
    peak = tl.full((ROWS,), LEAST_PEAK, tl.float32)
    norm = tl.zeros((ROWS,), tl.float32)
    mixed = tl.zeros((ROWS,), tl.int64)
    for start in range(0, d, COLUMNS):
        column = start + tl.arange(0, COLUMNS)
        inside = real[:, None] & (column < d)[None, :]
        x = tl.load(states + row[:, None] * d + column[None, :], inside, 0.0).to(tl.float32)
        centred = x - tl.load(centres + item[:, None] * d + column[None, :], inside, 0.0)
        size = tl.where(tl.abs(centred) < MOST_PEAK, tl.abs(centred), MOST_PEAK)  # NaN too
        peak = tl.maximum(peak, tl.max(size, 1))
        norm += tl.sum(size * size, 1)
        bits = tl.where(x == 0, 0, x.to(tl.int32, bitcast=True)).to(tl.int64)
        mixed += tl.sum(bits * tl.load(factors + column, column < d, 0)[None, :], 1)
    exponent = peak.to(tl.int32, bitcast=True) & EXPONENT_BITS
    step = exponent.to(tl.float32, bitcast=True) * PEAK_TO_STEP
    usable = real & (peak < MOST_PEAK)
    for start in range(0, padded, COLUMNS):
        column = start + tl.arange(0, COLUMNS)
        inside = usable[:, None] & (column < d)[None, :]
        x = tl.load(states + row[:, None] * d + column[None, :], inside, 0.0).to(tl.float32)
        centred = x - tl.load(centres + item[:, None] * d + column[None, :], inside, 0.0)
        tl.store(
            rounded + row[:, None] * padded + column[None, :],
            (centred / step[:, None]).to(tl.float16),
            exists[:, None] & (column < padded)[None, :],
        )
    tl.store(norms + row, norm, exists)
    tl.store(steps + row, step, exists)
    tl.store(hashes + row, mixed, exists)
    tl.store(flags + row, (peak >= MOST_PEAK).to(tl.int32), exists)


@triton.jit
def link(states, lengths, hashes, order, last_use, n, d, total):
    """Find each row's next copy, or n. `hashes` are sorted within each item, by `order`."""
    rank = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    exists = rank < total
    has_next = exists & (rank % n + 1 < n)
    first = rank // n * n
    token = tl.load(order + rank, exists, 0)
    twin = tl.load(order + rank + 1, has_next, 0)
    alike = tl.load(hashes + rank, has_next, 0) == tl.load(hashes + rank + 1, has_next, 1)
    alike &= twin < tl.load(lengths + rank // n, exists, 0)
    differences = tl.zeros((ROWS,), tl.int32)
    for start in range(0, d, COLUMNS):
        column = start + tl.arange(0, COLUMNS)
        inside = alike[:, None] & (column < d)[None, :]
        x = tl.load(states + (first + token)[:, None] * d + column[None, :], inside, 0.0)
        y = tl.load(states + (first + twin)[:, None] * d + column[None, :], inside, 0.0)
        differences += tl.sum((x.to(tl.float32) != y.to(tl.float32)).to(tl.int32), 1)
    until = tl.where(alike & (differences == 0), twin, n)
    tl.store(last_use + first + token, until.to(tl.int32), exists)


@triton.jit
def sift(
    rounded, norms, steps, last_use, lengths, lows, highs, masks, n, padded, begin, end, margin
):
    """Bound the squared distances from each query to each tile of keys.

    Store the least lower and upper bound, and masks of the keys that could be the nearest in that
    tile.
    """
    key_tiles = tl.cdiv(end, SIDE)
    bands = tl.cdiv(end - begin, SIDE * BAND)
    program = tl.program_id(0)
    first_key = program // BAND % key_tiles * SIDE
    first_query = begin + (program // (BAND * key_tiles) % bands * BAND + program % BAND) * SIDE
    item = (program // (BAND * key_tiles * bands)).to(tl.int64)
    if (first_key <= first_query) & (first_query < tl.minimum(end, tl.load(lengths + item))):
        query = first_query + tl.arange(0, SIDE)
        key = first_key + tl.arange(0, SIDE)
        query_row = item * n + tl.minimum(query, n - 1)
        key_row = item * n + tl.minimum(key, n - 1)
        column = tl.arange(0, DEPTH)
        left = rounded + query_row[:, None] * padded + column[None, :]
        right = rounded + key_row[None, :] * padded + column[:, None]
        dots = tl.zeros((SIDE, SIDE), tl.float32)
        for start in range(0, padded, DEPTH):
            dots = tl.dot(tl.load(left + start), tl.load(right + start), dots)
        dots *= tl.load(steps + query_row)[:, None] * tl.load(steps + key_row)[None, :]
        both = tl.load(norms + query_row)[:, None] + tl.load(norms + key_row)[None, :]
        live = key[None, :] < query[:, None]
        live &= query[:, None] <= tl.load(last_use + key_row)[None, :]
        squared = tl.where(live, both - 2 * dots, INFINITY)
        error = margin * both + UNDERFLOW
        low = squared - error
        high = tl.min(squared + error, 1)
        bits = (live & (low <= high[:, None])).to(tl.int32) << (key % WORD)[None, :]
        slot = (item * (end - begin) + query - begin) * key_tiles + first_key // SIDE
        tl.store(lows + slot, tl.min(low, 1), query < end)
        tl.store(highs + slot, high, query < end)
        tl.store(
            masks + slot[:, None] * WORDS + tl.arange(0, WORDS)[None, :],
            tl.sum(tl.reshape(bits, (SIDE, WORDS, WORD)), 2),
            (query < end)[:, None],
        )


@triton.jit
def squared_distance(a, b, d):
    terms = tl.zeros((SPAN,), tl.float64)
    for start in range(0, d, SPAN):
        column = start + tl.arange(0, SPAN)
        x = tl.load(a + column, column < d, 0.0).to(tl.float32).to(tl.float64)
        y = tl.load(b + column, column < d, 0.0).to(tl.float32).to(tl.float64)
        terms += (x - y) * (x - y)
    return tl.sum(terms)


@triton.jit
def position_of(bit):
    """Find the one bit that is set in an int32, from the exponent of its float."""
    exponent = bit.to(tl.float32).to(tl.int32, bitcast=True) & EXPONENT_BITS
    return (exponent >> MANTISSA_WIDTH) - EXPONENT_BIAS


@triton.jit
def decide(states, lengths, lows, highs, masks, heads, squares, flags, n, d, begin, end):
    """Measure in float64 the keys that `sift` left for one query. Flag a near tie."""
    program = tl.program_id(0).to(tl.int64)
    item = program // (end - begin)
    query = begin + (program % (end - begin)).to(tl.int32)
    if (query > 0) & (query < tl.load(lengths + item)):
        row = item * n + query
        slot = program * tl.cdiv(end, SIDE)
        words = (query // SIDE + 1) * WORDS
        bound = tl.full((), INFINITY, tl.float32)
        for start in range(0, words, SCAN):
            word = start + tl.arange(0, SCAN)
            high = tl.load(highs + slot + word // WORDS, word < words, INFINITY)
            bound = tl.minimum(bound, tl.min(high))
        best = tl.full((), INFINITY, tl.float64)
        second = tl.full((), INFINITY, tl.float64)
        head = tl.full((), 0, tl.int32)
        for start in range(0, words, SCAN):
            word = start + tl.arange(0, SCAN)
            low = tl.load(lows + slot + word // WORDS, word < words, INFINITY)
            pending = tl.load(masks + slot * WORDS + word, (word < words) & (low <= bound), 0)
            at = tl.min(tl.where(pending != 0, word, words))
            while at < words:
                bits = tl.sum(tl.where(word == at, pending, 0))
                lowest = bits & -bits
                key = at * WORD + position_of(lowest)
                squared = squared_distance(states + row * d, states + (item * n + key) * d, d)
                second = tl.minimum(second, tl.maximum(best, squared))
                head = tl.where(squared <= best, key, head)
                best = tl.minimum(best, squared)
                pending = tl.where(word == at, pending ^ lowest, pending)
                at = tl.min(tl.where(pending != 0, word, words))
        tl.store(heads + row, head)
        tl.store(squares + row, best)
        if second <= best + best * (d + 8) * TIE_PER_TERM:
            tl.store(flags + row, 1)
