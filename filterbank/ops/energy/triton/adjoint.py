"""The input's gradient through the cascades.

A first kernel runs them forwards, and writes their states once in each span. The second goes backwards a block at a
time: it filters the block again, weights the result by the frames' gradient, and runs the cascades over that in
reverse. Its scratch holds one block and two more states for each program, which is little enough to stay in L2.
"""

# mypy: disable-error-code="assignment,misc"
import triton
import triton.language as tl

from ....backends.triton import SIZES
from ...convolve.triton_toeplitz import wide
from .cascade import (
    LANES,
    advance,
    chunk_at,
    group_of,
    lag_of,
    load_rows,
    put,
    skim,
    turn,
    weigh,
    window_at,
    window_places,
    zeros,
)
from .design import CHUNK, MOST, POLES, SCALE, WAVE, WEIGHTS

BLOCK = tl.constexpr(64)
SPAN = tl.constexpr(256)
STATE = tl.constexpr(2 * MOST.value * LANES.value)
ROOM = 2 * BLOCK.value * LANES.value + (SPAN.value // BLOCK.value - 2) * STATE.value


@triton.jit
def _save(at: tl.tensor, real: tl.tuple, imag: tl.tuple) -> None:
    for k in tl.static_range(len(real)):
        put(at + k * LANES, real[k])
        put(at + (len(real) + k) * LANES, imag[k])


@triton.jit
def _sweep(
    kept: tl.tensor, signal: tl.tensor, length: tl.tensor, column: tl.tensor, filters: tl.tensor, memory: tl.tensor,
    first: tl.tensor, last: tl.tensor, M: tl.constexpr,
) -> None:  # fmt: skip
    poles, wave = load_rows(column, filters, POLES, M), load_rows(column, filters, WAVE, 2 * CHUNK + 2)
    real, imag, begin = zeros(M), zeros(M), tl.maximum(first * SPAN - memory, 0) // CHUNK * CHUNK
    for span in range(first, last):
        real, imag = skim(real, imag, poles, wave, signal, length, begin, wide(span) * SPAN)
        begin = wide(span) * SPAN
        _save(kept + wide(span) * STATE, real, imag)


@triton.jit(do_not_specialize=[*SIZES, "spans", "stretch"])
def states(
    out: tl.tensor, x: tl.tensor, coefficients: tl.tensor, items: tl.tensor, filters: tl.tensor, length: tl.tensor,
    spans: tl.tensor, stretch: tl.tensor, FEW: tl.constexpr,
) -> None:  # fmt: skip
    """Fill ``(groups, items, spans, STATE)``. Each program has ``stretch`` spans."""
    program, pieces = tl.program_id(0).to(tl.int64), tl.cdiv(wide(spans), stretch)
    row, first = program // pieces, program % pieces * stretch
    _, column, _, sections, memory = group_of(coefficients, filters, row // items)
    kept, signal = out + row * spans * STATE + tl.arange(0, LANES), x + row % items * length
    if sections > FEW:
        _sweep(kept, signal, length, column, filters, memory, first, tl.minimum(first + stretch, spans), MOST)
    elif sections > 0:
        _sweep(kept, signal, length, column, filters, memory, first, tl.minimum(first + stretch, spans), FEW)


@triton.jit
def _backwards(
    out: tl.tensor, grad: tl.tensor, factor: tl.tensor, live: tl.tensor, signal: tl.tensor, length: tl.tensor,
    column: tl.tensor, filters: tl.tensor, window: tl.tensor, hop: tl.tensor, win: tl.tensor, early: tl.tensor,
    count: tl.tensor, low: tl.tensor, high: tl.tensor, spans: tl.tensor, kept: tl.tensor, room: tl.tensor,
    slack: tl.tensor, skipped: tl.tensor, offset: tl.tensor, M: tl.constexpr, OPEN: tl.constexpr, LAGGED: tl.constexpr,
) -> None:  # fmt: skip
    """The gradient from ``low`` to ``high``, which comes of ``spans`` spans. The first frame ends at ``early``."""
    PARTS: tl.constexpr = SPAN // BLOCK
    poles, wave = load_rows(column, filters, POLES, M), load_rows(column, filters, WAVE, 2 * CHUNK + 2)
    weights, scale = load_rows(column, filters, WEIGHTS, M), tl.load(column + filters * SCALE)
    unscale, lanes = tl.where(live, 1 / scale, 0.0), tl.arange(0, LANES)
    scratch, between = room + lanes, room + lanes + 2 * BLOCK * LANES
    back_real, back_imag = zeros(M), zeros(M)
    for later in range(spans * PARTS):
        index = spans * PARTS - 1 - later
        first, part = low + wide(index) * BLOCK, index % PARTS
        source = kept + wide(index // PARTS) * STATE + lanes
        if (part > 0) & (part < PARTS - 1):
            source = between + (part - 1) * STATE
        tl.debug_barrier()
        real, imag = load_rows(source, LANES, 0, M), load_rows(source, LANES, M, M)
        if part == PARTS - 1:  # On the way to a span's last block, leave the states for those between.
            for block in range(PARTS - 1):
                begin = first - (part - block) * BLOCK
                real, imag = skim(real, imag, poles, wave, signal, length, begin, begin + BLOCK)
                if block < PARTS - 2:
                    _save(between + block * STATE, real, imag)
        frame = tl.maximum(first - early + hop, 0) // hop
        inside = (first - (early + frame * hop - win - slack)).to(tl.int32)
        for ahead in range(0, BLOCK, CHUNK):
            # Every load comes before the chunk's stores, which the compiler may not move a load across.
            x, pulls = chunk_at(signal, length, first + ahead), zeros(CHUNK)
            places = window_places(window, inside - offset, hop, win, OPEN)
            for r in tl.static_range(OPEN):
                own = frame + r - skipped + 0 * lanes  # Triton 3.9's interpreter gives a scalar mask the wrong type.
                g, added = tl.load(grad + own, live & (own >= 0) & (own < count), 0.0) * factor, ()
                for j in tl.static_range(CHUNK):
                    added += (pulls[j] + window_at(places[r] + j, LAGGED) * g,)
                pulls = added
            into = scratch + 2 * ahead * LANES
            for j in tl.static_range(CHUNK):
                real, imag = advance(real, poles, x[j] * wave[j]), advance(imag, poles, x[j] * wave[CHUNK + j])
                put(into + 2 * j * LANES, pulls[j] * scale * weigh(real, weights))
                put(into + (2 * j + 1) * LANES, pulls[j] * scale * weigh(imag, weights))
            real, imag = turn(real, imag, wave[2 * CHUNK], wave[2 * CHUNK + 1])
            inside += CHUNK
            while inside >= win + slack:
                frame, inside = frame + 1, inside - hop
        tl.debug_barrier()
        for behind in range(0, BLOCK, CHUNK):
            at = scratch + 2 * (-behind + BLOCK - CHUNK) * LANES
            z = load_rows(at, LANES, 0, 2 * CHUNK)
            for j in tl.static_range(CHUNK - 1, -1, -1):
                back_real, back_imag = advance(back_real, poles, z[2 * j]), advance(back_imag, poles, z[2 * j + 1])
                a, b = unscale * weigh(back_real, weights), unscale * weigh(back_imag, weights)
                put(at + 2 * j * LANES, wave[j] * a + wave[CHUNK + j] * b)
            back_real, back_imag = turn(back_real, back_imag, wave[2 * CHUNK], -wave[2 * CHUNK + 1])
        tl.debug_barrier()
        for done in range(0, tl.minimum(high - first, BLOCK).to(tl.int32), CHUNK):  # Sum the filters a tile at a time.
            rows = done + tl.arange(0, CHUNK)
            total = tl.sum(tl.load(room + rows[:, None] * 2 * LANES + lanes[None, :]), 1)
            tl.store(out + first + rows, total, first + rows < high)


@triton.jit(do_not_specialize=[*SIZES, "stretch", "spans", "tasks", "extra", "slack", "step"])
def input_gradient(
    out: tl.tensor, grad: tl.tensor, x: tl.tensor, table: tl.tensor, coefficients: tl.tensor, window: tl.tensor,
    kept: tl.tensor, scratch: tl.tensor, items: tl.tensor, filters: tl.tensor, length: tl.tensor, hop: tl.tensor,
    win: tl.tensor, end: tl.tensor, count: tl.tensor, spans: tl.tensor, stretch: tl.tensor, tasks: tl.tensor,
    FEW: tl.constexpr, OPEN: tl.constexpr, lags: tl.tensor, extra: tl.tensor, slack: tl.tensor, LAGGED: tl.constexpr,
    exact: tl.tensor, step: tl.tensor, ROOM: tl.constexpr,
) -> None:  # fmt: skip
    """Each group writes its own ``(B, T)`` plane. A fixed number of programs share the tasks of ``stretch`` spans."""
    program, pieces = tl.program_id(0).to(tl.int64), tl.cdiv(wide(spans), stretch)
    for task in range(program, tasks, tl.num_programs(0)):
        row, first = wide(task) // pieces, wide(task) % pieces * stretch
        item, low, high = row % items, first * SPAN, tl.minimum((first + stretch) * SPAN, length)
        c, column, live, sections, memory = group_of(coefficients, filters, row // items)
        sections = tl.where(tl.load(exact + item * step) == 0, sections, 0)
        factor = (2 * tl.load(table + c) * tl.load(table + c)).to(tl.float32)
        target, source, signal = out + row * length, grad + (item * filters + c) * count, x + item * length
        mine = (tl.minimum(tl.cdiv(high + memory, SPAN), spans) - first).to(tl.int32)
        own, room, early = kept + (row * spans + first) * STATE, scratch + program * ROOM, end - wide(extra) * hop
        skipped, offset = lag_of(lags, filters, c, LAGGED)
        if sections > FEW:
            _backwards(
                target, source, factor, live, signal, length, column, filters, window, hop, win, early, count, low,
                high, mine, own, room, slack, skipped, offset, MOST, OPEN, LAGGED,
            )  # fmt: skip
        elif sections > 0:
            _backwards(
                target, source, factor, live, signal, length, column, filters, window, hop, win, early, count, low,
                high, mine, own, room, slack, skipped, offset, FEW, OPEN, LAGGED,
            )  # fmt: skip
