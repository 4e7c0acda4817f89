"""Threads, signals and forks. What could hang runs in a process of its own."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tenon
from models import AFFINE, ENDLESS

PRELUDE = """
import os, signal, threading, numpy as np, tenon
from models import *
def soon(action):
    threading.Timer(0.1, action).start()
def interrupt():
    os.kill(os.getpid(), signal.SIGINT)
"""


def printed(script):
    done = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", PRELUDE + script],
        capture_output=True,
        text=True,
        timeout=120,
        cwd=Path(__file__).parent,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_threads_share_a_model():
    compiled = tenon.parse(AFFINE).compile()
    with ThreadPoolExecutor(4) as pool:
        sums = pool.map(lambda n: compiled(np.ones((n, 2), np.float32), 0)[1], range(200))
    assert list(sums) == list(range(0, 400, 2))


def test_another_thread_can_cancel_so_the_gil_is_free():
    script = """
endless = tenon.parse(ENDLESS).compile()
def run():
    cancel = tenon.Cancel()
    soon(cancel.cancel)
    try:
        endless.run(cancel=cancel)
    except tenon.Cancelled:
        print("cancelled")
run()
threading.Thread(target=run).start()
"""
    assert printed(script) == ["cancelled"] * 2


def test_a_session_serves_one_thread_at_a_time():
    session, cancel, outcomes = tenon.parse(ENDLESS).compile().session(), tenon.Cancel(), set()

    def run():
        try:
            session.run(cancel=cancel)
        except tenon.Error as error:
            outcomes.add(type(error))
            cancel.cancel()

    threads = [threading.Thread(target=run, daemon=True) for _ in range(2)]
    for step in threading.Thread.start, lambda thread: thread.join(60):
        for thread in threads:
            step(thread)
    assert outcomes == {tenon.RunError, tenon.Cancelled}


def test_ctrl_c_stops_a_run():
    script = """
endless = tenon.parse(ENDLESS).compile()
for _ in range(2):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        soon(interrupt)
        endless()
    except KeyboardInterrupt:
        print("interrupted")
print(tenon.parse("1 + 2").compile()()[0])
"""
    assert printed(script) == ["interrupted", "interrupted", "3"]


def test_a_run_goes_on_if_the_handler_raises_nothing():
    script = """
endless, cancel = tenon.parse(ENDLESS).compile(), tenon.Cancel()
signal.signal(signal.SIGINT, lambda *_: (print("handled"), soon(cancel.cancel)))
try:
    soon(interrupt)
    endless.run(cancel=cancel)
except tenon.Cancelled:
    print(cancel.is_on())
"""
    assert printed(script) == ["handled", "True"]


def test_ctrl_c_ends_the_wait_for_a_compilation():
    script = """
signal.signal(signal.SIGINT, signal.default_int_handler)
text = "fn (%x: float32) { " + "let %x = tanh(%x); " * 500_000 + "%x }"
try:
    soon(interrupt)
    while True:
        tenon.parse(text).compile()
except KeyboardInterrupt:
    print("interrupted")
"""
    assert printed(script) == ["interrupted"]


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
@pytest.mark.parametrize("threads", [None, 3])
def test_the_child_of_a_fork_has_threads_again(threads):
    script = f"""
os.environ["RAYON_NUM_THREADS"] = "3"
model = tenon.parse("fn (%x: Tensor[(256, 256), float32]) {{ nn.dense(%x, %x) }}")
compiled, x = model.compile(threads={threads}), np.ones((256, 256), np.float32)
for _ in range(3):
    anew = model.compile(threads={threads})
    is_right = (compiled(x)[0] == 256).all() and (anew(x)[0] == 256).all()
    print(is_right and len(os.listdir("/proc/self/task")) >= 4, flush=True)
    if child := os.fork():
        raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert printed(script) == ["True"] * 3


@pytest.mark.skipif("VK_ICD_FILENAMES" not in os.environ, reason="it needs a GPU's driver")
def test_a_gpu_serves_the_parent_and_is_refused_in_the_child():
    script = """
compiled = tenon.parse(AFFINE).compile(device="gpu")
print(len(tenon.devices()) > 0, compiled(X, 0)[1], flush=True)
if child := os.fork():
    raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
try:
    compiled(X, 0)
except tenon.DeviceError:
    print("refused", flush=True)
os._exit(0)
"""
    assert printed(script) == ["True", "10.0", "refused"]
