import copy
import pickle

import numpy as np
import pytest
import tenon

CACHE = """fn (%x: Tensor[(n), int32], %past: Tensor[(p), int32]) {
    let %all = concatenate((%past, %x)); (sum(%all), %all, %all * 2) }"""
STATE = {"out1": "past"}


def total(session, *numbers):
    return session.run({"x": numbers})["out0"]


@pytest.fixture(params=["compiled", "saved"])
def compiled(request, tmp_path):
    if request.param == "compiled":
        return tenon.parse(CACHE).compile(state=STATE)
    tenon.parse(CACHE).save(tmp_path / "m.tenon", state=STATE)
    return tenon.load_saved(tmp_path / "m.tenon")


def test_a_session_carries_it(compiled):
    assert [port.name for port in compiled.inputs + compiled.states] == ["x", "past"]
    session = compiled.session()
    assert session.state("past") is None
    assert [total(session, 1, 2), total(session, 4), total(compiled, 8)] == [3, 7, 8]
    assert session.state("past").tolist() == [1, 2, 4]
    session.truncate(1)
    assert total(session, 10) == 11
    session.set_state("past", [100])
    assert total(session, 1) == 101
    session.reset()
    assert total(session, 1) == 1


@pytest.mark.parametrize("duplicate", [copy.copy, lambda own: pickle.loads(pickle.dumps(own))])
def test_copies_go_their_own_ways(compiled, duplicate):
    session = compiled.session()
    total(session, 1, 2)
    other = duplicate(session)
    assert [total(other, 10), total(session, 20), total(other, 1)] == [13, 23, 14]


def test_failures_leave_it_as_it_was(compiled):
    session, cancel = compiled.session(), tenon.Cancel()
    total(session, 5)
    cancel.cancel()
    with pytest.raises(tenon.Cancelled):
        session.run({"x": [1]}, cancel=cancel)
    for call in (
        lambda: session.truncate(2),
        lambda: session.truncate(2**70),
        lambda: session.state("x"),
        lambda: session.set_state("past", np.ones(2)),
    ):
        with pytest.raises(tenon.InputError):
            call()
    assert total(session, 1) == 6


def test_writing_to_a_result_does_not_reach_it():
    text = "fn (%s: Tensor[(5000), int32]) { let %next = %s + 1; (%next, %next) }"
    session = tenon.parse(text).compile(state={"out1": "s"}).session()
    session.run()["out0"][:] = 100
    assert (session.run()["out0"] == 2).all()


def test_only_the_last_position():
    compiled = tenon.parse(CACHE).with_last("out2", 0).compile()
    assert compiled([1, 2], [3])[2].tolist() == [4]
