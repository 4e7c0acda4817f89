"""Values other than NumPy's own numbers."""

import pickle

import ml_dtypes
import numpy as np
import pytest
import tenon
import tenon.onnxruntime as ort
from models import X, onnx_bytes

JOINED = "g (string[m, n] a) => (string[m, n] y) { y = StringConcat(a, a) }"
ZIPPED = """g (float[n, 2] x) => (seq(map(string, float)) y, float[n, 2] z) {
    y = ai.onnx.ml.ZipMap<classlabels_strings = ["oak", "ash"]>(x)  z = Neg(x) }"""
LISTED = """g (seq(float[n]) s, optional(float[n]) o) => (seq(float[n]) t, bool has) {
    first = Constant<value_int = 0>()  t = SequenceErase(s, first)  has = OptionalHasElement(o) }"""
VECTORIZED = """g (map(string, float) m) => (float[1, 2] y) {
    y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["oak", "ash"]>(m) }"""


def compiled(graph):
    return tenon.load(onnx_bytes(graph)).compile()


@pytest.mark.parametrize("name", ["bfloat16", "float8_e5m2", "float4_e2m1fn", "int4", "int2"])
def test_narrow_types(name):
    x = np.array([-2, 0, 1]).astype(getattr(ml_dtypes, name))
    text = f'fn (%x: Tensor[(n), {name}]) {{ (%x, cast(%x, dtype="float32")) }}'
    same, wide = tenon.parse(text).compile()(x)
    assert same.dtype == x.dtype and same.tolist() == wide.tolist() == [-2, 0, 1]


def test_strings():
    joined, words = compiled(JOINED), np.array([["é", ""], ["oak", "é"]])
    assert joined.inputs == (tenon.Port("a", "string", ("m", "n")),)
    for a in words, words.tolist(), words.T.astype(object).T, np.char.encode(words):
        (y,) = joined(a)
        assert y.dtype == object and y.tolist() == [["éé", ""], ["oakoak", "éé"]]


def test_maps():
    zipped = pickle.loads(pickle.dumps(compiled(ZIPPED)))
    assert zipped.outputs[0].type == "sequence(map(string, float32))"
    assert zipped.run({"x": X}, outputs=["y"]) == {
        "y": [{"oak": 1, "ash": 2}, {"oak": 3, "ash": 4}]
    }
    assert compiled(VECTORIZED)({"ash": 2.5})[0].tolist() == [[0, 2.5]]
    (y, _) = ort.InferenceSession(onnx_bytes(ZIPPED)).get_outputs()
    assert (y.type, y.shape) == ("seq(map(string,tensor(float)))", [])


def test_sequences_and_optionals():
    listed = compiled(LISTED)
    for feed, expected in ({}, False), ({"o": None}, False), ({"o": X[0]}, True):
        t, has = listed.run({"s": [X[0], X[1]], **feed}).values()
        assert [own.tolist() for own in t] == [[3, 4]] and has == expected


@pytest.mark.parametrize(
    ("graph", "feed", "words"),
    [
        (JOINED, {"a": [[1]]}, "strings"),
        (JOINED, {"a": [["\ud800"]]}, "UTF-8"),
        (JOINED, {"b": [["oak"]]}, 'no input "b"'),
        (JOINED, {}, "no value"),
        (LISTED, {"s": X}, "a list"),
        (VECTORIZED, {"m": [1]}, "a dict"),
    ],
)
def test_values_of_the_wrong_kind_are_refused(graph, feed, words):
    with pytest.raises(tenon.InputError, match=words):
        compiled(graph).run(feed)
