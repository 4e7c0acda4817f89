import tracemalloc

import numpy as np
import pytest
import tenon
from models import same

TYPES = [np.dtype(code).name for code in "?bhiqBHIQefd"]
GRID = np.arange(24, dtype=np.float32).reshape(4, 6)


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_crosses(dtype):
    compiled = same(dtype)
    for x in np.array([0, 1, 100]).astype(dtype), np.zeros(0, dtype):
        np.testing.assert_array_equal(compiled(x)[0], x, strict=True)


@pytest.mark.parametrize(
    "x",
    [
        GRID.T,
        GRID[::-1, ::2],
        GRID.astype(">f4"),
        np.broadcast_to(GRID[0], (3, 6)),
        np.frombuffer(b"\0" + GRID.tobytes(), np.float32, offset=1).reshape(4, 6),
    ],
    ids=["transposed", "strided", "big-endian", "broadcast", "read-only and unaligned"],
)
def test_every_layout_is_read(x):
    doubled = tenon.parse("fn (%x: Tensor[(m, n), float32]) { %x * 2f }").compile()
    np.testing.assert_array_equal(doubled(x)[0], x * 2)


def test_dlpack():
    compiled = same("float32", "m, n")
    for x in GRID, GRID.T:
        (result,) = compiled(OnlyDLPack(x))
        np.testing.assert_array_equal(np.from_dlpack(result), x)


def test_any_byte_but_zero_is_true():
    count = tenon.parse('fn (%x: Tensor[(n), bool]) { sum(cast(%x, dtype="int32")) }').compile()
    assert count(np.array([0, 1, 7], np.uint8).view(bool)) == [2]


@pytest.mark.parametrize("x", [[1.5], [300], [[1], [2, 3]], ["a"], None, np.array([1j])])
def test_values_that_do_not_fit_are_refused(x):
    with pytest.raises(tenon.InputError, match='"x"'):
        same("int8")(x)


def test_large_arrays_cross_without_a_copy():
    doubled = tenon.parse("fn (%x: Tensor[(n), float32]) { %x * 2f }").compile()
    x = np.ones(1 << 20, np.float32)
    x.flags.writeable = False
    # It sees what NumPy allocates, and not the run's own buffers.
    tracemalloc.start()
    results = doubled(x) + doubled(OnlyDLPack(x))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 4
    assert all((result == 2).all() and result.flags.writeable for result in results)


@pytest.mark.parametrize("size", [3, 100_000])
def test_results_are_the_callers(size):
    text = f"""fn (%x: Tensor[({size}), int32], %w: Tensor[({size}), int32]) {{
        let %y = %x + %w; (%x, %w, %y, %y, reshape(%y, newshape=[1, -1])) }}"""
    x = np.arange(size, dtype=np.int32)
    compiled = tenon.parse(text).with_weights({"w": x}).compile()
    expected = [x * times for times in (1, 1, 2, 2, 2)]
    earlier = compiled(x)
    for position, result in enumerate(compiled(x)):
        np.testing.assert_array_equal(result.ravel(), expected[position])
        result[...] = -1
    later = compiled(x)
    del compiled
    for results in earlier, later:
        np.testing.assert_array_equal([own.ravel() for own in results], expected)
