"""The fused cochleagram's kernels. A warp runs 32 filters along one stretch of time, with every state in a register."""

# Triton unrolls loops over tuples that grow as they go, which mypy cannot follow.
# mypy: disable-error-code="assignment,misc"
import triton
import triton.language as tl

from ....backends.triton import SIZES
from ...convolve.triton_toeplitz import wide
from .design import CHUNK, MEMORY, MOST, POLES, SCALE, SECTIONS, WAVE, WEIGHTS

LANES = tl.constexpr(32)
BLOCK = tl.constexpr(256)  # samples between the states that backward keeps
_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@triton.jit
def _get(at: tl.tensor) -> tl.tensor:
    """``tl.load``. The compiler's layout search walks the whole unrolled kernel for each of those: minutes, in all."""
    if _INTERPRETED:
        return tl.load(at)
    else:
        return tl.inline_asm_elementwise("ld.global.f32 $0, [$1];", "=r,l", [at.to(tl.int64)], tl.float32, False, 1)


@triton.jit
def _put(at: tl.tensor, value: tl.tensor) -> None:
    """``tl.store``, likewise."""
    if _INTERPRETED:
        tl.store(at, value)
    else:
        tl.inline_asm_elementwise(
            "st.global.f32 [$1], $2; mov.b32 $0, 0;", "=r,l,r", [at.to(tl.int64), value], tl.int32, False, 1
        )


@triton.jit
def _rows(column: tl.tensor, filters: tl.tensor, first: tl.constexpr, COUNT: tl.constexpr) -> tl.tuple:
    rows = ()
    for k in tl.static_range(COUNT):
        rows += (_get(column + filters * (first + k)),)
    return rows


@triton.jit
def _zeros(COUNT: tl.constexpr) -> tl.tuple:
    rows = ()
    for _ in tl.static_range(COUNT):
        rows += (tl.zeros((LANES,), tl.float32),)
    return rows


@triton.jit
def _advance(states: tl.tuple, poles: tl.tuple, value: tl.tensor) -> tl.tuple:
    new = (poles[0] * states[0] + value,)
    for k in tl.static_range(1, len(states)):
        new += (poles[k] * states[k] + states[k - 1],)
    return new


@triton.jit
def _weigh(states: tl.tuple, weights: tl.tuple) -> tl.tensor:
    total = weights[0] * states[0]
    for k in tl.static_range(1, len(states)):
        total += weights[k] * states[k]
    return total


@triton.jit
def _turn(real: tl.tuple, imag: tl.tuple, cos: tl.tensor, sin: tl.tensor) -> tl.tuple:
    new_real, new_imag = (), ()
    for k in tl.static_range(len(real)):
        new_real += (cos * real[k] - sin * imag[k],)
        new_imag += (sin * real[k] + cos * imag[k],)
    return new_real, new_imag


@triton.jit
def _samples(signal: tl.tensor, length: tl.tensor, start: tl.tensor) -> tl.tuple:
    """A chunk, as scalars."""
    left, at = tl.minimum(length - start, CHUNK).to(tl.int32), signal + start
    values = ()
    for j in tl.static_range(CHUNK):
        values += (tl.load(at + j, j < left, 0.0),)
    return values


@triton.jit
def _skim(
    real: tl.tuple, imag: tl.tuple, poles: tl.tuple, wave: tl.tuple, signal: tl.tensor, length: tl.tensor,
    begin: tl.tensor, stop: tl.tensor,
) -> tl.tuple:  # fmt: skip
    """The states after the samples from ``begin`` to ``stop``, with no output."""
    for start in range(begin, stop, CHUNK):
        x = _samples(signal, length, start)
        for j in tl.static_range(CHUNK):
            real, imag = _advance(real, poles, x[j] * wave[j]), _advance(imag, poles, x[j] * wave[CHUNK + j])
        real, imag = _turn(real, imag, wave[2 * CHUNK], wave[2 * CHUNK + 1])
    return real, imag


@triton.jit
def _group(coefficients: tl.tensor, filters: tl.tensor, group: tl.tensor) -> tl.tuple:
    """Its filters, their columns, which of them have a cascade, and the longest cascade and memory among those."""
    lanes = group.to(tl.int32) * LANES + tl.arange(0, LANES)
    c = tl.minimum(lanes, filters - 1)
    sections = tl.load(coefficients + filters * SECTIONS + c)
    memory = tl.max(tl.where(sections > 0, tl.load(coefficients + filters * MEMORY + c), 0.0)).to(tl.int32)
    return c, coefficients + c, (lanes < filters) & (sections > 0), tl.max(sections), memory


@triton.jit
def _frames(
    out: tl.tensor, slopes: tl.tensor, plane: tl.tensor, live: tl.tensor, factors: tl.tuple, signal: tl.tensor,
    length: tl.tensor, column: tl.tensor, filters: tl.tensor, memory: tl.tensor, window: tl.tensor, hop: tl.tensor,
    win: tl.tensor, opening: tl.tensor, count: tl.tensor,
    M: tl.constexpr, OPEN: tl.constexpr, BY_ORDER: tl.constexpr, BY_SHAPE: tl.constexpr,
) -> None:  # fmt: skip
    """Write ``count`` frames, the first of which opens at sample ``opening``. Up to ``OPEN`` are open in any chunk."""
    OUTPUTS: tl.constexpr = 1 + BY_ORDER + 2 * BY_SHAPE
    poles, wave = _rows(column, filters, POLES, M), _rows(column, filters, WAVE, 2 * CHUNK + 2)
    weights = _rows(column, filters, WEIGHTS, M)
    order_weights, shape_weights = (
        _rows(column, filters, WEIGHTS + MOST, M),
        _rows(column, filters, WEIGHTS + 2 * MOST, M),
    )
    start = tl.maximum(opening, 0) // CHUNK * CHUNK
    real, imag = _skim(
        _zeros(M), _zeros(M), poles, wave, signal, length, tl.maximum(start - memory, 0) // CHUNK * CHUNK, start
    )
    sums, frame, inside = _zeros(OPEN * OUTPUTS), 0, (start - opening).to(tl.int32)
    while frame < count:
        x = _samples(signal, length, start)
        places = ()
        for r in tl.static_range(OPEN):
            places += (window + CHUNK + tl.maximum(inside - r * hop, -CHUNK),)
        for j in tl.static_range(CHUNK):
            real, imag = _advance(real, poles, x[j] * wave[j]), _advance(imag, poles, x[j] * wave[CHUNK + j])
            a, b = _weigh(real, weights), _weigh(imag, weights)
            values = (a * a + b * b,)
            if BY_ORDER:
                values += (a * _weigh(real, order_weights) + b * _weigh(imag, order_weights),)
            if BY_SHAPE:
                c, d = _weigh(real, shape_weights), _weigh(imag, shape_weights)
                values += (a * c + b * d, a * d - b * c)
            added = ()
            for r in tl.static_range(OPEN):
                w = tl.load(places[r] + j)
                for which in tl.static_range(OUTPUTS):
                    added += (sums[r * OUTPUTS + which] + w * values[which],)
            sums = added
        real, imag = _turn(real, imag, wave[2 * CHUNK], wave[2 * CHUNK + 1])
        start, inside = start + CHUNK, inside + CHUNK
        while (inside >= win) & (frame < count):
            tl.store(out + frame, factors[0] * sums[0], live)
            for which in tl.static_range(1, OUTPUTS):
                tl.store(
                    slopes + (which - 1) * plane + frame,
                    factors[1 if BY_ORDER and which == 1 else 2] * sums[which],
                    live,
                )
            moved = ()
            for index in tl.static_range(OUTPUTS, OPEN * OUTPUTS):
                moved += (sums[index],)
            sums, frame, inside = moved + _zeros(OUTPUTS), frame + 1, inside - hop


@triton.jit(do_not_specialize=[*SIZES, "stretch"])
def energy(
    out: tl.tensor, slopes: tl.tensor, x: tl.tensor, table: tl.tensor, coefficients: tl.tensor, window: tl.tensor,
    items: tl.tensor, filters: tl.tensor, length: tl.tensor, hop: tl.tensor, win: tl.tensor, end: tl.tensor,
    count: tl.tensor, stretch: tl.tensor, FEW: tl.constexpr, OPEN: tl.constexpr, BY_ORDER: tl.constexpr,
    BY_SHAPE: tl.constexpr,
) -> None:  # fmt: skip
    program, pieces = tl.program_id(0).to(tl.int64), tl.cdiv(wide(count), stretch)
    low, item = program % pieces * stretch, program // pieces % items
    c, column, live, sections, memory = _group(coefficients, filters, program // pieces // items)
    square = tl.load(table + c) * tl.load(table + c)
    rate = tl.load(table + filters + c) / tl.load(table + 2 * filters + c)
    factors = (square.to(tl.float32), (2 * square).to(tl.float32), (2 * square * rate).to(tl.float32))
    at, plane = (item * filters + c) * count + low, wide(items) * filters * count
    signal, opening, mine = x + item * length, end + low * hop - win, tl.minimum(count - low, stretch).to(tl.int32)
    if sections > FEW:
        _frames(
            out + at, slopes + at, plane, live, factors, signal, length, column, filters, memory, window, hop, win,
            opening, mine, MOST, OPEN, BY_ORDER, BY_SHAPE,
        )  # fmt: skip
    elif sections > 0:
        _frames(
            out + at, slopes + at, plane, live, factors, signal, length, column, filters, memory, window, hop, win,
            opening, mine, FEW, OPEN, BY_ORDER, BY_SHAPE,
        )  # fmt: skip


@triton.jit
def _adjoint(
    out: tl.tensor, grad: tl.tensor, factor: tl.tensor, live: tl.tensor, signal: tl.tensor, length: tl.tensor,
    column: tl.tensor, filters: tl.tensor, memory: tl.tensor, window: tl.tensor, hop: tl.tensor, win: tl.tensor,
    end: tl.tensor, count: tl.tensor, low: tl.tensor, high: tl.tensor, scratch: tl.tensor,
    M: tl.constexpr, OPEN: tl.constexpr,
) -> None:  # fmt: skip
    """The input's gradient from ``low`` to ``high``. Each block is filtered again from a kept state, then backwards."""
    poles, wave = _rows(column, filters, POLES, M), _rows(column, filters, WAVE, 2 * CHUNK + 2)
    weights, scale = _rows(column, filters, WEIGHTS, M), tl.load(column + filters * SCALE)
    unscale, lanes = tl.where(live, 1 / scale, 0.0), tl.arange(0, LANES)
    kept = scratch + 2 * BLOCK * LANES
    blocks = tl.cdiv(tl.minimum(high + memory, wide(count - 1) * hop + end) - low, BLOCK).to(tl.int32)
    real, imag, begin = _zeros(M), _zeros(M), tl.maximum(low - memory, 0) // CHUNK * CHUNK
    for block in range(blocks):
        real, imag = _skim(real, imag, poles, wave, signal, length, begin, low + block * BLOCK)
        begin = low + block * BLOCK
        for k in tl.static_range(M):
            _put(kept + (block * 2 * M + k) * LANES, real[k])
            _put(kept + (block * 2 * M + M + k) * LANES, imag[k])
    back_real, back_imag = _zeros(M), _zeros(M)
    for later in range(blocks):
        index = blocks - 1 - later
        tl.debug_barrier()
        real, imag = _rows(kept + index * 2 * M * LANES, LANES, 0, M), _rows(kept + index * 2 * M * LANES, LANES, M, M)
        first = low + index * BLOCK
        frame = tl.maximum(first - end + hop, 0) // hop
        inside = (first - (end + frame * hop - win)).to(tl.int32)
        for offset in range(0, BLOCK, CHUNK):
            x = _samples(signal, length, first + offset)
            places, grads = (), ()
            for r in tl.static_range(OPEN):
                places += (window + CHUNK + tl.maximum(inside - r * hop, -CHUNK),)
                # Both sides of the mask are vectors, since Triton 3.9's interpreter gives a scalar's the wrong type.
                grads += (tl.load(grad + frame + r, live & (frame + r + 0 * lanes < count), 0.0) * factor,)
            for j in tl.static_range(CHUNK):
                real, imag = _advance(real, poles, x[j] * wave[j]), _advance(imag, poles, x[j] * wave[CHUNK + j])
                g = tl.load(places[0] + j) * grads[0]
                for r in tl.static_range(1, OPEN):
                    g += tl.load(places[r] + j) * grads[r]
                _put(scratch + 2 * (offset + j) * LANES, g * scale * _weigh(real, weights))
                _put(scratch + (2 * (offset + j) + 1) * LANES, g * scale * _weigh(imag, weights))
            real, imag = _turn(real, imag, wave[2 * CHUNK], wave[2 * CHUNK + 1])
            inside += CHUNK
            while inside >= win:
                frame, inside = frame + 1, inside - hop
        tl.debug_barrier()
        for behind in range(0, BLOCK, CHUNK):
            at = -behind + BLOCK - CHUNK
            z, result = _rows(scratch + 2 * at * LANES, LANES, 0, 2 * CHUNK), tl.zeros((LANES,), tl.float32)
            for j in tl.static_range(CHUNK - 1, -1, -1):
                back_real, back_imag = _advance(back_real, poles, z[2 * j]), _advance(back_imag, poles, z[2 * j + 1])
                value = unscale * wave[j] * _weigh(back_real, weights) + unscale * wave[CHUNK + j] * _weigh(
                    back_imag, weights
                )
                result = tl.where(lanes == j, tl.sum(value), result)
            tl.store(out + first + at + lanes, result, (lanes < CHUNK) & (first + at + lanes < high))
            back_real, back_imag = _turn(back_real, back_imag, wave[2 * CHUNK], -wave[2 * CHUNK + 1])


@triton.jit(do_not_specialize=[*SIZES, "stretch", "room", "tasks"])
def input_gradient(
    out: tl.tensor, grad: tl.tensor, x: tl.tensor, table: tl.tensor, coefficients: tl.tensor, window: tl.tensor,
    scratch: tl.tensor, room: tl.tensor, items: tl.tensor, filters: tl.tensor, length: tl.tensor, hop: tl.tensor,
    win: tl.tensor, end: tl.tensor, count: tl.tensor, stretch: tl.tensor, tasks: tl.tensor, FEW: tl.constexpr,
    OPEN: tl.constexpr,
) -> None:  # fmt: skip
    """Each group writes its own ``(B, T)`` plane. A fixed number of programs share the tasks and scratch."""
    program, pieces = tl.program_id(0).to(tl.int64), tl.cdiv(wide(length), stretch)
    mine = scratch + program * room + tl.arange(0, LANES)
    for task in range(program, tasks, tl.num_programs(0)):
        row, low = wide(task) // pieces, wide(task) % pieces * stretch
        item, high = row % items, tl.minimum(low + stretch, length)
        c, column, live, sections, memory = _group(coefficients, filters, row // items)
        factor = (2 * tl.load(table + c) * tl.load(table + c)).to(tl.float32)
        target, source, signal = out + row * length, grad + (item * filters + c) * count, x + item * length
        if sections > FEW:
            _adjoint(
                target, source, factor, live, signal, length, column, filters, memory, window, hop, win, end, count,
                low, high, mine, MOST, OPEN,
            )  # fmt: skip
        elif sections > 0:
            _adjoint(
                target, source, factor, live, signal, length, column, filters, memory, window, hop, win, end, count,
                low, high, mine, FEW, OPEN,
            )  # fmt: skip
