"""The fused cochleagram's kernels. A warp runs 32 filters along one stretch of time, with every state in a register.

Filters whose frames lag by different amounts still run together. The warp's frames start ``extra`` frames early, and
are ``slack`` samples longer than the window. Each filter has its window at an offset within those, and skips the first
few. The cascades leave out an item whose flag is set in ``exact``, where flags lie ``step`` apart.
"""

# Triton unrolls loops over tuples that grow as they go, which mypy cannot follow.
# mypy: disable-error-code="assignment,misc"
import triton
import triton.language as tl

from ....backends.triton import SIZES
from ...convolve.triton_toeplitz import wide
from .design import CHUNK, MEMORY, MOST, POLES, SECTIONS, WAVE, WEIGHTS

LANES = tl.constexpr(32)
_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@triton.jit
def get(at: tl.tensor) -> tl.tensor:
    """``tl.load``. The compiler's layout search walks the whole unrolled kernel for each of those: minutes, in all."""
    if _INTERPRETED:
        return tl.load(at)
    else:
        return tl.inline_asm_elementwise("ld.global.f32 $0, [$1];", "=r,l", [at.to(tl.int64)], tl.float32, False, 1)


@triton.jit
def put(at: tl.tensor, value: tl.tensor) -> None:
    """``tl.store``, likewise."""
    if _INTERPRETED:
        tl.store(at, value)
    else:
        tl.inline_asm_elementwise(
            "st.global.f32 [$1], $2; mov.b32 $0, 0;", "=r,l,r", [at.to(tl.int64), value], tl.int32, False, 1
        )


@triton.jit
def load_rows(column: tl.tensor, filters: tl.tensor, first: tl.constexpr, COUNT: tl.constexpr) -> tl.tuple:
    rows, at = (), column + filters * first
    for _ in tl.static_range(COUNT):  # With each row's own offset, the compiler would hold them all in registers.
        rows += (get(at),)
        at += filters
    return rows


@triton.jit
def zeros(COUNT: tl.constexpr) -> tl.tuple:
    rows = ()
    for _ in tl.static_range(COUNT):
        rows += (tl.zeros((LANES,), tl.float32),)
    return rows


@triton.jit
def advance(states: tl.tuple, poles: tl.tuple, value: tl.tensor) -> tl.tuple:
    new = (poles[0] * states[0] + value,)
    for k in tl.static_range(1, len(states)):
        new += (poles[k] * states[k] + states[k - 1],)
    return new


@triton.jit
def weigh(states: tl.tuple, weights: tl.tuple) -> tl.tensor:
    total = weights[0] * states[0]
    for k in tl.static_range(1, len(states)):
        total += weights[k] * states[k]
    return total


@triton.jit
def turn(real: tl.tuple, imag: tl.tuple, cos: tl.tensor, sin: tl.tensor) -> tl.tuple:
    new_real, new_imag = (), ()
    for k in tl.static_range(len(real)):
        new_real += (cos * real[k] - sin * imag[k],)
        new_imag += (sin * real[k] + cos * imag[k],)
    return new_real, new_imag


@triton.jit
def chunk_at(signal: tl.tensor, length: tl.tensor, start: tl.tensor) -> tl.tuple:
    """A chunk, as scalars."""
    left, at = tl.minimum(length - start, CHUNK).to(tl.int32), signal + start
    values = ()
    for j in tl.static_range(CHUNK):
        values += (tl.load(at + j, j < left, 0.0),)
    return values


@triton.jit
def skim(
    real: tl.tuple, imag: tl.tuple, poles: tl.tuple, wave: tl.tuple, signal: tl.tensor, length: tl.tensor,
    begin: tl.tensor, stop: tl.tensor,
) -> tl.tuple:  # fmt: skip
    """The states after the samples from ``begin`` to ``stop``, with no output."""
    for start in range(begin, stop, CHUNK):
        x = chunk_at(signal, length, start)
        for j in tl.static_range(CHUNK):
            real, imag = advance(real, poles, x[j] * wave[j]), advance(imag, poles, x[j] * wave[CHUNK + j])
        real, imag = turn(real, imag, wave[2 * CHUNK], wave[2 * CHUNK + 1])
    return real, imag


@triton.jit
def group_of(coefficients: tl.tensor, filters: tl.tensor, group: tl.tensor) -> tl.tuple:
    """Its filters, their columns, which of them have a cascade, and the longest cascade and memory among those."""
    lanes = group.to(tl.int32) * LANES + tl.arange(0, LANES)
    c = tl.minimum(lanes, filters - 1)
    sections = tl.load(coefficients + filters * SECTIONS + c)
    memory = tl.max(tl.where(sections > 0, tl.load(coefficients + filters * MEMORY + c), 0.0)).to(tl.int32)
    return c, coefficients + c, (lanes < filters) & (sections > 0), tl.max(sections), memory


@triton.jit
def window_places(
    window: tl.tensor, inside: tl.tensor, hop: tl.tensor, win: tl.tensor, OPEN: tl.constexpr
) -> tl.tuple:  # fmt: skip
    """Where a chunk starts in each open frame's window, or else in the zeros at either end of it."""
    places = ()
    for r in tl.static_range(OPEN):
        places += (window + CHUNK + tl.minimum(tl.maximum(inside - r * hop, -CHUNK), win),)
    return places


@triton.jit
def window_at(at: tl.tensor, LAGGED: tl.constexpr) -> tl.tensor:
    """A value of the window: one for each lane, or one for all."""
    if LAGGED:
        return get(at)
    else:
        return tl.load(at)


@triton.jit
def lag_of(lags: tl.tensor, filters: tl.tensor, c: tl.tensor, LAGGED: tl.constexpr) -> tl.tuple:
    """The frames that each filter skips, and its window's offset."""
    if LAGGED:
        return tl.load(lags + filters + c), tl.load(lags + 2 * filters + c)
    else:
        return 0, 0


@triton.jit
def _frames(
    out: tl.tensor, slopes: tl.tensor, plane: tl.tensor, live: tl.tensor, factors: tl.tuple, signal: tl.tensor,
    length: tl.tensor, column: tl.tensor, filters: tl.tensor, memory: tl.tensor, window: tl.tensor, hop: tl.tensor,
    win: tl.tensor, slack: tl.tensor, offset: tl.tensor, opening: tl.tensor, count: tl.tensor, since: tl.tensor,
    until: tl.tensor, M: tl.constexpr, OPEN: tl.constexpr, BY_ORDER: tl.constexpr, BY_SHAPE: tl.constexpr,
    LAGGED: tl.constexpr,
) -> None:  # fmt: skip
    """Find ``count`` frames, the first opening at sample ``opening``, and write those from ``since`` to ``until``.

    Up to ``OPEN`` are open in any chunk. Those that end before the first sample are zero.
    """
    OUTPUTS: tl.constexpr = 1 + BY_ORDER + 2 * BY_SHAPE
    poles, wave = load_rows(column, filters, POLES, M), load_rows(column, filters, WAVE, 2 * CHUNK + 2)
    weights = load_rows(column, filters, WEIGHTS, M)
    order_weights, shape_weights = (
        load_rows(column, filters, WEIGHTS + MOST, M),
        load_rows(column, filters, WEIGHTS + 2 * MOST, M),
    )
    # One chunk of silence comes first where the frames open before the audio. It closes any that have already ended.
    start = tl.maximum(opening + CHUNK, 0) // CHUNK * CHUNK - CHUNK
    real, imag = skim(
        zeros(M), zeros(M), poles, wave, signal, length, tl.maximum(start - memory, 0) // CHUNK * CHUNK, start
    )
    sums, frame, inside = zeros(OPEN * OUTPUTS), 0, (start - opening).to(tl.int32)
    while frame < count:
        x = chunk_at(signal, tl.where(start < 0, start, length), start)
        places = window_places(window, inside - offset, hop, win, OPEN)
        for j in tl.static_range(CHUNK):
            real, imag = advance(real, poles, x[j] * wave[j]), advance(imag, poles, x[j] * wave[CHUNK + j])
            a, b = weigh(real, weights), weigh(imag, weights)
            values = (a * a + b * b,)
            if BY_ORDER:
                values += (a * weigh(real, order_weights) + b * weigh(imag, order_weights),)
            if BY_SHAPE:
                c, d = weigh(real, shape_weights), weigh(imag, shape_weights)
                values += (a * c + b * d, a * d - b * c)
            added = ()
            for r in tl.static_range(OPEN):
                w = window_at(places[r] + j, LAGGED)
                for which in tl.static_range(OUTPUTS):
                    added += (sums[r * OUTPUTS + which] + w * values[which],)
            sums = added
        real, imag = turn(real, imag, wave[2 * CHUNK], wave[2 * CHUNK + 1])
        start, inside = start + CHUNK, inside + CHUNK
        while (inside >= win + slack) & (frame < count):
            wanted = live & (since <= frame) & (until > frame)
            tl.store(out + frame, factors[0] * sums[0], wanted)
            for which in tl.static_range(1, OUTPUTS):
                tl.store(
                    slopes + (which - 1) * plane + frame,
                    factors[1 if BY_ORDER and which == 1 else 2] * sums[which],
                    wanted,
                )
            moved = ()
            for index in tl.static_range(OUTPUTS, OPEN * OUTPUTS):
                moved += (sums[index],)
            sums, frame, inside = moved + zeros(OUTPUTS), frame + 1, inside - hop


@triton.jit(do_not_specialize=[*SIZES, "stretch", "extra", "slack", "step"])
def energy(
    out: tl.tensor, slopes: tl.tensor, x: tl.tensor, table: tl.tensor, coefficients: tl.tensor, window: tl.tensor,
    items: tl.tensor, filters: tl.tensor, length: tl.tensor, hop: tl.tensor, win: tl.tensor, end: tl.tensor,
    count: tl.tensor, stretch: tl.tensor, FEW: tl.constexpr, OPEN: tl.constexpr, BY_ORDER: tl.constexpr,
    BY_SHAPE: tl.constexpr, lags: tl.tensor, extra: tl.tensor, slack: tl.tensor, LAGGED: tl.constexpr,
    exact: tl.tensor, step: tl.tensor,
) -> None:  # fmt: skip
    program, pieces = tl.program_id(0).to(tl.int64), tl.cdiv(wide(count) + extra, stretch)
    low, item = program % pieces * stretch, program // pieces % items
    c, column, live, sections, memory = group_of(coefficients, filters, program // pieces // items)
    sections = tl.where(tl.load(exact + item * step) == 0, sections, 0)
    square = tl.load(table + c) * tl.load(table + c)
    rate = tl.load(table + filters + c) / tl.load(table + 2 * filters + c)
    factors = (square.to(tl.float32), (2 * square).to(tl.float32), (2 * square * rate).to(tl.float32))
    skipped, offset = lag_of(lags, filters, c, LAGGED)
    since = skipped - low + 0 * c
    at, plane = (item * filters + c) * count - since, wide(items) * filters * count
    signal, opening = x + item * length, end + (low - extra) * hop - win - slack
    mine = tl.minimum(wide(count) + extra - low, stretch).to(tl.int32)
    if sections > FEW:
        _frames(
            out + at, slopes + at, plane, live, factors, signal, length, column, filters, memory, window, hop, win,
            slack, offset, opening, mine, since, since + count, MOST, OPEN, BY_ORDER, BY_SHAPE, LAGGED,
        )  # fmt: skip
    elif sections > 0:
        _frames(
            out + at, slopes + at, plane, live, factors, signal, length, column, filters, memory, window, hop, win,
            slack, offset, opening, mine, since, since + count, FEW, OPEN, BY_ORDER, BY_SHAPE, LAGGED,
        )  # fmt: skip
