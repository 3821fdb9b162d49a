"""A stream gives what the whole signal gives, however it is cut and whatever happens on the way."""

import copy
import itertools
import pickle

import pytest
import torch
from helpers import error, results, uneven_bank, uneven_chirps
from hypothesis import given
from hypothesis import strategies as st

from filterbank import Analysis, Cochleagram, Equalizer, Gammatone, HairCell, Synthesis, detached
from filterbank.core import streams


@given(
    st.lists(st.integers(0, 1200), max_size=6),
    st.sampled_from(["analysis", "analytic", "synthesis", "pcen", "sparse", "chirp", "hair cell"]),
    st.booleans(),
)
def test_streaming_equals_the_whole(cuts, kind, grad):
    bank = uneven_bank()
    layer = {
        "analysis": Analysis(bank),
        "analytic": Analysis(bank, analytic=True),
        "synthesis": Synthesis(bank),
        "pcen": Cochleagram(bank),
        "chirp": Cochleagram(uneven_chirps()),
        "hair cell": HairCell(8000, 200, order=3),
        "sparse": Cochleagram(bank, hop_length=100, win_length=30, compression="log", engine="grouped"),
    }[kind]
    x, sizes = torch.randn(2, *[5] * (kind == "synthesis"), 1200), set()

    def streamed(x):
        state, parts = None, []
        for low, high in itertools.pairwise([0, *sorted(cuts), 1200]):
            out, state = layer.step(x[..., low:high], state)
            assert out.size(-1) == high // getattr(layer, "hop_length", 1) - low // getattr(layer, "hop_length", 1)
            parts.append(out)
            sizes.add(getattr(state, "energy", state).history.shape)
        return torch.cat(parts, -1)

    if grad:
        pairs = zip(*(results(call, x, list(layer.parameters())) for call in (streamed, layer)), strict=True)
        assert max(error(a, b) for a, b in pairs) < 2e-4
    else:
        with torch.no_grad():
            assert error(streamed(x), layer(x)) < 1e-5
    assert len(sizes) == 1


@torch.no_grad()
def test_a_stream_follows_its_bank_and_refuses_another_shape():
    layer, x = Analysis(uneven_bank()), torch.randn(200)
    state = layer.step(x[:100])[1]
    layer.bank.raw_gain.data += 1
    assert error(layer.step(x[100:], state)[0], layer(x)[:, 100:]) < 1e-5
    with pytest.raises(ValueError, match="does not continue this stream"):
        layer.step(torch.randn(2, 10), state)


def test_a_detached_state_lets_each_chunk_have_its_own_backward():
    layer, x, state, pieces = Cochleagram(uneven_bank()), torch.randn(960), None, []
    for chunk in x.split(320):
        frames, state = layer.step(2 * chunk.requires_grad_(), state)
        frames.sum().backward()
        state, pieces = state.detach(), [*pieces, frames]
    assert error(torch.cat(pieces, -1), layer(2 * x)) < 1e-4
    assert layer.pcen.raw_smoothing.grad.abs().min() > 0


@given(st.integers(1, 9), st.integers(1, 70))
def test_a_hair_cell_keeps_its_stride_across_chunks(stride, chunk):
    layer, x = HairCell(8000, 900, order=2, stride=stride), torch.rand(2, 150)
    assert error(streamed(layer, x.split(chunk, -1))[0], layer(x)) < 1e-6


def streamed(layer, chunks, state=None):
    parts = []
    for chunk in chunks:
        out, state = layer.step(chunk, state)
        parts.append(out)
    return torch.cat(parts, -1), state


@torch.no_grad()
@given(st.integers(1, 200), st.integers(1, 450), st.integers(1, 333), st.sampled_from(["pcen", None]))
def test_carried_states_at_any_framing_and_chunk(hop, win, chunk, compression):
    bank = Gammatone(8000, 20, f_min=200, order=torch.linspace(3, 6, 20))
    layer, x = Cochleagram(bank, hop_length=hop, win_length=win, compression=compression), torch.randn(2, 1, 1000)
    assert error(streamed(layer, x.split(chunk, -1))[0], layer(x)[..., : 1000 // hop]) < 1e-5


@torch.no_grad()
@pytest.mark.parametrize("kind", [Cochleagram, Analysis, Synthesis])
def test_short_chunks_without_gradients_take_the_compiled_step(kind, monkeypatch):
    monkeypatch.setattr(streams, "joined", lambda *_: pytest.fail("the history was filtered again"))
    layer, x = kind(uneven_bank()), torch.randn(5, 800)
    assert error(streamed(layer, x.split(80, -1))[0], layer(x)) < 1e-5


@torch.no_grad()
@pytest.mark.parametrize("leaf", ["bank.raw_order", "bank.raw_center_freq", "pcen.raw_alpha", "pcen.raw_smoothing"])
def test_a_change_in_mid_stream_gives_what_filtering_the_history_again_gives(leaf):
    fast, x = Cochleagram(uneven_bank()), torch.randn(2, 2000)
    found = []
    for layer in (fast, copy.deepcopy(fast).double()):
        first, state = streamed(layer, x[:, :1111].split(101, -1))
        layer.get_parameter(leaf).data += 0.3
        found.append(torch.cat([first, streamed(layer, x[:, 1111:].split(77, -1), state)[0]], -1))
    assert error(*found) < 1e-4


def test_a_state_can_be_forked_stored_and_carried_between_modes_and_chunk_sizes():
    layer, x = Cochleagram(uneven_bank()), torch.randn(12000)
    want = layer(x).detach()
    with torch.inference_mode():
        first, state = streamed(layer, x[:333].split(100))
    for fork in (state, state, pickle.loads(pickle.dumps(state))):
        with torch.no_grad():
            rest = streamed(layer, x[333:].split([50, 9000, 100, 2517]), fork)[0]
        assert error(torch.cat([first, rest], -1), want) < 1e-5
    out, state = layer.step(x[333:800], state)
    out.sum().backward()
    assert layer.pcen.raw_smoothing.grad.any()
    with torch.no_grad():
        assert error(layer.step(x[800:1600], state.detach())[0], want[:, 10:20]) < 1e-5


def test_a_kept_recipe_follows_the_bank_and_serves_the_input_s_gradient():
    layer, x = Cochleagram(uneven_bank(trainable=False), compression=None), torch.randn(400)
    with torch.inference_mode():
        before = layer(x)
    assert torch.autograd.grad(layer(x.requires_grad_()).sum(), x)[0].any()
    layer.bank.raw_gain.data += layer.bank.gain.sign()
    assert error(layer(x), 4 * before) < 1e-6
    layer.bank.raw_gain.data.zero_()
    assert torch.equal(layer(x), before)


def test_nothing_is_reused_past_a_parametrisation_or_a_trainable_pcen():
    layer, x = Cochleagram(detached(uneven_bank())), torch.randn(400)
    assert layer.step(x)[0].requires_grad
    layer = Cochleagram(uneven_bank(), compression=None)
    torch.nn.utils.parametrize.register_parametrization(layer.bank, "raw_gain", torch.nn.Identity())
    with torch.no_grad():
        before = layer(x)
        layer.bank.parametrizations.raw_gain.original += layer.bank.gain.sign()
        assert error(layer(x), 4 * before) < 1e-6


@torch.no_grad()
@pytest.mark.parametrize("kind", [Analysis, Synthesis])
def test_two_continuations_of_one_state_do_not_disturb_each_other(kind):
    layer, x, other = kind(uneven_bank()), torch.randn(5, 1500), torch.randn(5, 100)
    first, state = streamed(layer, x[:, :200].split(50, -1))
    second, ahead = layer.step(x[:, 200:300], state)
    assert error(layer.step(other, state)[0], layer(torch.cat([x[:, :200], other], 1))[..., 200:]) < 1e-5
    rest = streamed(layer, x[:, 300:].split(60, -1), ahead)[0]
    assert error(torch.cat([first, second, rest], -1), layer(x)) < 1e-5


@torch.no_grad()
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 250)), min_size=5, max_size=30))
def test_a_synthesis_may_go_on_from_any_earlier_state_though_it_appends_in_place(moves):
    layer, random = Synthesis(uneven_bank()), torch.Generator().manual_seed(0)
    reached = [(torch.zeros(2, 5, 0), None, None)]
    for back, length in moves:
        heard, state, _ = reached[max(len(reached) - max(back, 1), 0)]
        heard = torch.cat([heard, torch.randn(2, 5, length, generator=random)], -1)
        out, state = layer.step(heard[..., -length:], state)
        assert torch.allclose(out, layer(heard)[..., -length:], atol=1e-4)
        reached.append((heard, state, state.history.clone()))
    assert all(torch.equal(state.history, then) for _, state, then in reached[1:])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad])
def test_the_state_of_a_layer_with_other_filters_is_refused(mode):
    few, many = (Cochleagram(uneven_bank(count, kernel_size=600)) for count in (2, 5))
    with mode(), pytest.raises(ValueError, match="stream of 2 filters, and this layer has 5"):
        many.step(torch.randn(160), few.step(torch.randn(160))[1])


def one_of_each(**settings):
    """Each streaming layer, and a function from audio to the arguments of its step."""
    bank = uneven_bank(**settings)
    return [
        (Cochleagram(bank), lambda x: [x]),
        (Cochleagram(bank, compression="log"), lambda x: [x]),
        (Analysis(bank), lambda x: [x]),
        (Synthesis(bank), lambda x: [x.expand(5, -1)]),
        (Equalizer(bank, hop_length=40, delay=20), lambda x: [x, x.abs()[::40].expand(5, -1)]),
        (HairCell(8000, order=2), lambda x: [x[None]]),
    ]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad])
def test_a_stream_recovers_from_a_nan_and_its_state_is_tensors(mode):
    clean = torch.randn(16000)
    for layer, arguments in one_of_each():
        last = []
        for x in (clean, clean.index_fill(0, torch.tensor(400), torch.nan)):
            state = None
            for chunk in x.split(400):
                with mode():
                    out, state = layer.step(*arguments(chunk), state and state.detach())
            last.append(out)
        assert error(*last) < 1e-3
        parts = [*state.energy, *(state.pcen or ())] if isinstance(layer, Cochleagram) else state
        assert all(type(part) is torch.Tensor for part in parts)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad])
def test_a_stream_carries_on_when_a_longer_kernel_is_loaded(mode):
    x = torch.randn(3200)
    pairs = zip(one_of_each(), one_of_each(f_min=100), strict=True)
    for layer, arguments, new in [(*old, new) for old, (new, _) in pairs][1:5]:
        layer.bank.reset_parameters()
        with mode():
            state = layer.step(*arguments(x[:1600]), None)[1]
            assert new.bank.kernel_size > layer.bank.kernel_size
            layer.load_state_dict(new.state_dict())
            out = layer.step(*arguments(x[1600:]), state)[0]
            assert error(out, new(*arguments(x))[..., -out.size(-1) :]) < 1e-3


def test_gains_broadcast_over_channels():
    layer, x, gains = Equalizer(uneven_bank(), hop_length=10, delay=9), torch.randn(3, 2, 50), torch.rand(1, 1, 5, 5)
    want = layer(x, gains.repeat(3, 2, 1, 1))
    for got in (layer(x, gains), layer(x, gains[0, 0]), layer.step(x, gains)[0], detached(layer).step(x, gains)[0]):
        assert error(got, want) < 1e-6
    with pytest.raises(ValueError, match=r"gains must have shape \[3, 2, 5, 5\]"):
        layer(x, gains.repeat(2, 1, 1, 1))
