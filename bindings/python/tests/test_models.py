import doctest
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tenon
from models import AFFINE, X, onnx_bytes

ROOT = Path(__file__).parents[3]


def check_affine(compiled):
    results = compiled.run({"x": X, "b": 10})
    assert list(results) == ["out0", "out1"]
    np.testing.assert_array_equal(results["out0"], X * 2 + 10, strict=True)
    assert results["out1"] == 10


def test_ports_and_dimensions():
    model = tenon.parse(AFFINE)
    assert model.inputs == (tenon.Port("x", "float32", ("n", 2)), tenon.Port("b", "float32", ()))
    assert model.dimensions == ["n"]
    assert model.with_dimensions(n=5).compile().outputs[0].shape == (5, 2)


@pytest.mark.parametrize("options", [{}, {"opt": 0, "threads": 1}, {"isa": "portable"}])
def test_runs_by_name_and_in_order(options):
    compiled = tenon.parse(AFFINE).compile(**options)
    check_affine(compiled)
    check_affine(compiled.session())
    assert compiled(X[:1], 0)[1] == 3
    assert compiled.run({"x": X, "b": 0}, outputs=["out1"]) == {"out1": 10}
    assert compiled.compilations == 1


def test_loads_from_paths_and_bytes(tmp_path):
    contents = onnx_bytes("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    (tmp_path / "m.onnx").write_bytes(contents)
    (tmp_path / "m.relay").write_text(AFFINE)
    for source in contents, bytearray(contents), tmp_path / "m.onnx", str(tmp_path / "m.onnx"):
        assert tenon.load(source).compile().run({"x": [1, -2]})["y"].tolist() == [-1, 2]
    check_affine(tenon.load(tmp_path / "m.relay").compile())


def test_weights_are_copied(tmp_path):
    model, x = tenon.parse(AFFINE), X.copy()
    bound = model.with_weights({"x": x})
    x[:] = 0
    assert bound.compile()(0)[1] == 10
    np.savez(tmp_path / "w.npz", x=X)
    assert model.with_weights(tmp_path / "w.npz").compile()(0)[1] == 10


def test_gradient():
    cube = tenon.parse("fn (%x: Tensor[(n), float32]) { %x * %x * %x }")
    assert cube.gradient("x").compile()([1, 2])[1].tolist() == [3, 12]


def test_export_and_text(tmp_path):
    model = tenon.parse(AFFINE)
    model.export(tmp_path / "m.onnx", opset=20)
    again = tenon.load(tmp_path / "m.onnx")
    assert again.metadata["opset"] == "20"
    check_affine(again.compile())
    check_affine(tenon.parse(model.to_text()).compile())


def test_profile():
    rows = tenon.parse(AFFINE).compile().profile({"x": X, "b": 1}, runs=3)
    assert rows[0].sources == ["line 1"]
    assert sum(row.share for row in rows) == pytest.approx(1)


def test_seeds():
    text = onnx_bytes("g () => (float[8] y) { y = RandomUniform<shape=[8]>() }")
    first = tenon.load(text).compile(seed=7)()[0]
    other = tenon.load(text).compile()
    assert np.array_equal(other.run(seed=7)["y"], first)
    assert not np.array_equal(other()[0], first)


def test_a_saved_model_opens_only_through_its_own_call(tmp_path):
    path = tmp_path / "m.tenon"
    tenon.parse(AFFINE).save(path)
    for source in path, path.read_bytes():
        saved = tenon.load_saved(source)
        check_affine(saved)
        assert saved.compilations == 0
        with pytest.raises(tenon.ModelError, match="tenon.load_saved"):
            tenon.load(source)
    with pytest.raises(tenon.ModelError, match="cut or damaged"):
        tenon.load_saved(path.read_bytes()[:-1])


def test_pickling(tmp_path):
    model, path = tenon.parse(AFFINE), tmp_path / "m.tenon"
    model.save(path)
    saved = tenon.load_saved(path)
    pickles = [pickle.dumps(own) for own in (model, model.compile(threads=1), saved)]
    model.with_dimensions(n=1).save(path)
    check_affine(pickle.loads(pickles[0]).compile())
    check_affine(pickle.loads(pickles[1]))
    check_affine(pickle.loads(pickles[2]))
    with pytest.raises(tenon.FileError, match="has changed"):
        pickle.dumps(saved)


def test_a_model_that_waits_for_an_axis_is_pickled_too():
    graph = "g (float[2, 2] x, int64[1] a) => (float[2] y) { y = ReduceSum<keepdims=0>(x, a) }"
    compiled = pickle.loads(pickle.dumps(tenon.load(onnx_bytes(graph)).compile()))
    assert compiled.run({"x": X, "a": [0]})["y"].tolist() == [4, 6]


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda m: tenon.load("absent.onnx"), tenon.FileError, "absent.onnx"),
        (lambda m: tenon.load(b"\x08\x07\x3a\x7f"), tenon.ModelError, "ONNX"),
        (lambda m: tenon.load(7), TypeError, "int"),
        (lambda m: tenon.parse("sqeeze([1])"), tenon.ModelError, ":1:1"),
        (lambda m: m.compile(threads=0), tenon.InputError, "threads"),
        (lambda m: m.compile(device="tpu"), tenon.InputError, "gpu:N"),
        (lambda m: m.compile(device="gpu:99"), tenon.DeviceError, "GPU"),
        (lambda m: m.compile(speed=9), TypeError, "speed"),
        (lambda m: m.gradient("y"), tenon.InputError, 'no input "y"'),
        (lambda m: m.with_dimensions(n=-1), tenon.InputError, "-1"),
        (lambda m: m.compile()(X), tenon.InputError, "takes 2"),
        (lambda m: m.compile().run({"x": X}), tenon.InputError, '"b"'),
        (lambda m: m.compile().run({0: X}), tenon.InputError, "str"),
        (lambda m: m.compile()(X[0], 0), tenon.InputError, "must have type"),
        (lambda m: m.compile()(X.astype(float), 0), tenon.InputError, "astype"),
        (lambda m: m.compile().run({"x": X, "b": 0}, outputs=["y"]), tenon.InputError, "no output"),
    ],
)
def test_errors_are_typed(call, kind, words):
    with pytest.raises(kind, match=words):
        call(tenon.parse(AFFINE))


def test_a_fault_of_a_run():
    pick = tenon.parse('fn (%i: int32) { take([4, 5], %i, mode="fast") }').compile()
    with pytest.raises(tenon.RunError, match="index 7") as caught:
        pick(7)
    assert type(pickle.loads(pickle.dumps(caught.value))) is tenon.RunError
    assert pick(1) == [5]


def test_the_command():
    def command(*arguments):
        program = Path(sys.executable).with_name("tenon")
        return subprocess.run([program, *arguments], capture_output=True, text=True, cwd=ROOT)

    assert "out1: int32 = 10" in command("run", "examples/models/newton.relay").stdout
    failed = command("run", "absent.onnx")
    assert failed.returncode == 1 and "absent.onnx" in failed.stderr
    assert "built without" not in command("devices").stderr


def test_the_examples_of_the_docstrings():
    assert doctest.testmod(tenon) == (0, 3)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_of_the_manual(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tenon.parse("fn (%x: Tensor[(n, 4), float32]) { nn.softmax(%x) }").export("model.onnx")
    blocks, names = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL), {}
    assert blocks
    for block in blocks:
        if "import torch" not in block:
            exec(block, names)
