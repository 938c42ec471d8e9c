import collections
import enum

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from multiagentrl.common.errors import ProtocolError
from multiagentrl.messages import codec
from multiagentrl.messages.codec import Decoder, Encoder, UnsendableError

dtypes = st.one_of(
    arrays.boolean_dtypes(), arrays.integer_dtypes(), arrays.floating_dtypes(sizes=(16, 32, 64))
)
atoms = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
keys = st.recursive(atoms, lambda inner: st.lists(inner, max_size=3).map(tuple), max_leaves=4)
values = st.recursive(
    atoms
    | arrays.arrays(dtypes, arrays.array_shapes(min_dims=0, min_side=0))
    | dtypes.flatmap(arrays.from_dtype),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner),
    max_leaves=10,
)


def exactly(value):
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, list | tuple | dict):
        return type(value), list(map(exactly, value.items() if isinstance(value, dict) else value))
    return type(value), repr(value)


@given(values)
def test_a_value_arrives_exactly_as_it_was_sent(value):
    assert exactly(Decoder().decode(Encoder().encode(value))) == exactly(value)


@given(st.sets(st.integers() | st.tuples(st.integers())))
def test_sets_stay_sets(items):
    assert [(type(one), one) for one in Decoder().decode(Encoder().encode([items, frozenset(items)]))] == [
        (set, items),
        (frozenset, items),
    ]


def test_an_array_with_gaps_arrives_whole_aligned_and_writable():
    array = Decoder().decode(Encoder().encode(np.arange(12.0).reshape(3, 4).T[::2]))
    assert array.tolist() == [[0, 4, 8], [2, 6, 10]]
    assert array.flags.writeable
    assert array.flags.aligned


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (collections.namedtuple("Point", "x y")(1, 2), r"Point\(x=1, y=2\)"),
        (enum.IntEnum("Colour", "RED").RED, "Colour.RED"),
        (np.array([None]), "dtype"),
        (np.zeros(1, [("x", int)]), "dtype"),
        ("\ud800", "surrogates"),
    ],
)
def test_a_value_that_would_change_on_its_way_is_refused_by_name(value, named):
    with pytest.raises(ProtocolError, match=named):
        Encoder().encode({"state": [value]})


def test_a_value_that_holds_itself_is_refused_and_the_encoder_still_works():
    loop, encode = [], Encoder().encode
    loop.append(loop)
    with pytest.raises(ProtocolError, match="cannot send"):
        encode(loop)
    assert encode(1) == b"\x01"


@given(values, st.data())
def test_damaged_bytes_decode_or_give_a_protocol_error(value, data):
    encoded = bytearray(Encoder().encode(value))
    encoded[data.draw(st.integers(0, len(encoded) - 1))] = data.draw(st.integers(0, 255))
    try:
        decoded = Decoder().decode(bytes(encoded))
    except ProtocolError as error:
        decoded = str(error)
        assert not decoded.endswith(": ")
    assert Encoder(exact=False).encode(decoded)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"\x91" * 5000 + b"\x00", "nested more deeply"),
        (msgpack.packb(msgpack.ExtType(2, b"\x03\x01<f8\xff\xff\xff\xff")), "needs 34359738360 bytes, not 0"),
        (msgpack.packb(msgpack.ExtType(2, b"\x02\x00|O" + bytes(8))), "not a plain"),
        (msgpack.packb(msgpack.ExtType(9, b"")), "unknown extension type 9"),
        (msgpack.packb([0, msgpack.ExtType(1, b"t")]), "marker must start a list"),
        (b"\xdd\xff\xff\xff\xff", "cannot decode"),
    ],
)
def test_hostile_bytes_are_refused_with_the_cause(data, words):
    with pytest.raises(ProtocolError, match=words):
        Decoder().decode(data)


def test_a_message_that_would_grow_hugely_is_refused():
    with pytest.raises(ProtocolError, match="limit of 100,000 items"):
        Decoder(max_items=100_000).decode(msgpack.packb([[{}] * 1000] * 2000))


@pytest.mark.parametrize("dtype", ["u1", ">f8", "U3", "?"])
def test_large_arrays_have_the_bytes_that_msgpack_would_give_them(dtype):
    large = (np.arange(400 * 400) % 7).astype(dtype).reshape(400, 400)
    value = {"a": [large, 1, large.T], "b": (large[::2], np.ones(2), b"x")}
    packed, encoder = msgpack.packb(value, strict_types=True, default=codec._stand_in), Encoder()
    with pytest.raises(UnsendableError):
        encoder.encode([large, object()])
    assert encoder.encode(value) == packed
