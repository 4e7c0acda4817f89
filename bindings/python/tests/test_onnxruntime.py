"""Where ONNX Runtime has an answer, it is the expected one."""

import os
import pickle
import queue
import subprocess
import sys

import numpy as np
import onnx
import pytest
import tenon
import tenon.backend
import tenon.onnxruntime as ort
from models import AFFINE, X, onnx_bytes, onnx_model
from tenon.onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime  # noqa: E402

GRAPH = """scaled (float[batch, 2] x, int64[?] i, float[2] w) => (float[batch, 2] y, int64[?] j)
    <float[2] w = {10, 100}> { y = Mul(x, w)  j = Neg(i) }"""
MODEL = onnx_bytes(GRAPH, header=', producer_name: "saw", metadata_props: ["wood": "oak"]')
FEED = {"x": X, "i": np.array([5])}


def on_both(use):
    ours, theirs = (use(module, module.InferenceSession(MODEL)) for module in (ort, onnxruntime))
    np.testing.assert_equal(ours, theirs)


def test_descriptions():
    def use(_, session):
        lists = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
        meta = session.get_modelmeta()
        return (
            [[(own.name, own.type, own.shape) for own in arguments] for arguments in lists],
            [getattr(meta, name) for name in ort.ModelMetadata.__annotations__],
        )

    on_both(use)


@pytest.mark.parametrize("names", [None, [], ["j"], ["j", "y"]])
def test_chosen_outputs(names):
    on_both(lambda _, session: session.run(names, FEED))


def test_lists_take_the_inputs_type():
    on_both(lambda _, session: session.run(None, {"x": [[1, 2]], "i": [3]}))


def test_an_initializer_is_overridden_for_one_run():
    def use(_, session):
        w = np.array([1, 2], np.float32)
        results = [session.run(["y"], FEED | {"w": w})]
        w += 1
        return [*results, session.run(["y"], FEED | {"w": w}), session.run(["y"], FEED)]

    on_both(use)


def test_values_and_bindings():
    def use(module, session):
        values = {name: module.OrtValue.ortvalue_from_numpy(own) for name, own in FEED.items()}
        (y,) = session.run_with_ort_values(["y"], values)
        binding, room = session.io_binding(), np.zeros((2, 2), np.float32)
        binding.bind_input("x", "cpu", 0, np.float32, [2, 2], X.ctypes.data)
        binding.bind_ortvalue_input("i", values["i"])
        binding.bind_output("j")
        binding.bind_output("y", "cpu", 0, np.float32, [2, 2], room.ctypes.data)
        session.run_with_iobinding(binding)
        described = y.numpy().copy(), y.shape(), y.data_type(), y.element_type(), y.device_name()
        return described, room, binding.copy_outputs_to_cpu(), session.run(None, values)

    on_both(use)


def test_every_option_of_the_peers_is_there():
    for kind in "SessionOptions", "RunOptions":
        ours, theirs = getattr(ort, kind)(), getattr(onnxruntime, kind)()
        for name in dir(theirs):
            if not name.startswith("_") and not callable(value := getattr(theirs, name)):
                assert getattr(ours, name) == getattr(value, "value", value)


def test_options_that_change_results_are_honoured(tmp_path):
    options = ort.SessionOptions()
    options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(np.ones(2, np.float32)))
    options.add_free_dimension_override_by_name("batch", 2)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.optimized_model_filepath = str(tmp_path / "out.onnx")
    session = ort.InferenceSession(MODEL, options)
    assert session.get_inputs()[0].shape == [2, 2]
    for own in session, onnxruntime.InferenceSession(tmp_path / "out.onnx"):
        np.testing.assert_array_equal(own.run(["y"], FEED)[0], X)
    with pytest.raises(InvalidArgument):
        session.run(None, FEED | {"x": X[:1]})


def test_or_refused():
    options = ort.SessionOptions()
    with pytest.raises(InvalidArgument, match="could change results"):
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
    with pytest.raises(InvalidArgument, match="custom operators"):
        options.register_custom_ops_library("ops.so")
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1
    options.add_initializer("v", ort.OrtValue.ortvalue_from_numpy(X))
    with pytest.raises(InvalidArgument, match='"v"'):
        ort.InferenceSession(MODEL, options)


def test_another_provider_gives_a_warning():
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        ort.InferenceSession(MODEL, providers=[("CUDAExecutionProvider", {})])


def test_terminate_and_run_async():
    session, options, answers = ort.InferenceSession(MODEL), ort.RunOptions(), queue.Queue()
    for options.terminate, expected in (True, "the run was cancelled"), (False, ""):
        session.run_async(["j"], FEED, lambda *answer: answers.put(answer), 7, options)
        assert answers.get(timeout=60) == ([] if expected else [[-5]], 7, expected)


def test_a_file_of_any_name_with_external_data_is_pickled(tmp_path):
    model = onnx_model("g (float[2] x) => (float[2] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(X[1], "w"))
    onnx.save(model, tmp_path / "m.bin", "protobuf", save_as_external_data=True, size_threshold=0)
    session = pickle.loads(pickle.dumps(ort.InferenceSession(tmp_path / "m.bin")))
    assert session.run(None, {"x": X[0]})[0].tolist() == [4, 6]


@pytest.mark.parametrize("opener", [ort.InferenceSession, tenon.backend.prepare])
def test_a_saved_model_is_refused(opener, tmp_path):
    tenon.parse(AFFINE).save(tmp_path / "m.tenon")
    contents = (tmp_path / "m.tenon").read_bytes()
    (tmp_path / "m.onnx").write_bytes(contents)
    for source in tmp_path / "m.tenon", tmp_path / "m.onnx", contents:
        with pytest.raises(tenon.ModelError, match="saved model"):
            opener(source)


def test_it_serves_under_the_peers_name():
    script = """
import sys, tenon.onnxruntime
sys.modules["onnxruntime"] = tenon.onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
try:
    InferenceSession("absent.onnx")
except NoSuchFile:
    print(NoSuchFile is tenon.onnxruntime.capi.onnxruntime_pybind11_state.NoSuchFile)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True\n"


def test_the_standard_back_end():
    backend, model = tenon.backend, onnx_model(GRAPH)
    results = backend.prepare(model).run([X, [5]])
    assert results[1] == results["j"] == [-5]
    assert backend.run_model(model, FEED)[0].tolist() == [[10, 200], [30, 400]]
    node = onnx.helper.make_node("Sub", ["a", "b"], ["c"])
    assert backend.run_node(node, [X, X[0]])[0].tolist() == [[0, 0], [2, 2]]
    assert backend.is_compatible(model) and not backend.supports_device("CUDA")
    assert not backend.is_compatible(onnx_model("g (float x) => (float y) { y = Plane(x) }"))
