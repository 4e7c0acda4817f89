"""A case for each kind of work that models hold besides large `float32` products.

A model is as slow as its slowest operator, so these look for cliffs: other element types, data
movement, indexing, sorting, recurrences, loops and tiny graphs.
"""

from work import Work, between, boxes, distinct, fixed, real, recipes, weight, whole

IMAGE = real(1, 64, 112, 112)
LOOP = (
    "y = Loop(n, , x) <body = step (int64 i, bool c, float[1,64] h) => (bool d, float[1,64] g) "
    "{ d = Identity(c) m = MatMul(h, w) s = Add(m, x) g = Tanh(s) }>"
)
KINDS = {
    "float64-matmul": Work(
        "y = MatMul(a, b)", {"a": real(384, 384, dtype="f8"), "b": real(384, 384, dtype="f8")}
    ),
    "float64-chain": Work(
        "m = Mul(x, x) s = Add(m, x) y = Tanh(s)", {"x": real(256, 1024, dtype="f8")}
    ),
    "float64-sum": Work(
        "y = ReduceSum(x, a)", {"x": real(512, 512, dtype="f8")}, {"a": fixed([1])}
    ),
    "float16-matvec": Work(
        "y = MatMul(x, w)",
        {"x": real(1, 2048, dtype="f2")},
        {"w": weight(2048, 4096, dtype="f2")},
        tolerance=4e-3,
    ),
    "float16-chain": Work(
        "s = Sigmoid(x) y = Mul(s, x)", {"x": real(256, 1024, dtype="f2")}, tolerance=4e-3
    ),
    "int64-chain": Work(
        "s = Add(a, b) m = Mul(s, b) y = Max(m, a)",
        {"a": whole(-999, 999, 128, 512), "b": whole(-999, 999, 128, 512)},
    ),
    "int32-matmul": Work(
        "y = MatMul(a, b)",
        {"a": whole(-9, 9, 256, 256, dtype="i4"), "b": whole(-9, 9, 256, 256, dtype="i4")},
    ),
    "uint8-max-pool": Work(
        "y = MaxPool<kernel_shape=[3,3], strides=[2,2]>(x)",
        {"x": whole(0, 256, 1, 64, 112, 112, dtype="u1")},
    ),
    "uint8-image-to-float": Work(
        "t = Transpose<perm=[0,3,1,2]>(x) f = Cast<to=1>(t) y = Mul(f, s)",
        {"x": whole(0, 256, 1, 640, 640, 3, dtype="u1")},
        {"s": fixed(1 / 255, "f")},
    ),
    "bool-masks": Work(
        "o = Or(a, b) n = Not(a) y = And(o, n)",
        {"a": whole(0, 2, 1024, 1024, dtype="?"), "b": whole(0, 2, 1024, 1024, dtype="?")},
    ),
    "power-variable": Work(
        "y = Pow(a, b)", {"a": between(0.1, 4, 256, 512), "b": between(-2, 2, 256, 512)}
    ),
    "trigonometry": Work("a = Atan(x) t = Sinh(a) y = Asinh(t)", {"x": real(256, 512)}),
    "matvec-run-time-matrix": Work(
        "t = Transpose(k) y = MatMul(q, t)", {"q": real(1, 384), "k": real(8192, 384)}, named=True
    ),
    "matvec-named-rows": Work(
        "y = MatMul(x, w)", {"x": real(1, 1024)}, {"w": weight(1024, 1024)}, named=True
    ),
    "many-tiny-products": Work("y = MatMul(a, b)", {"a": real(8192, 4, 4), "b": real(8192, 4, 4)}),
    "narrow-product": Work("y = MatMul(x, w)", {"x": real(16384, 64)}, {"w": weight(64, 2)}),
    "einsum-outer-batch": Work(
        'y = Einsum<equation="bqc,bchw->bqhw">(a, b)',
        {"a": real(1, 100, 128), "b": real(1, 128, 48, 48)},
    ),
    "max-pool-first": Work(
        "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)", {"x": IMAGE}
    ),
    "average-pool-first": Work(
        "y = AveragePool<kernel_shape=[2,2], strides=[2,2]>(x)", {"x": IMAGE}
    ),
    "resize-nearest": Work(
        "y = Resize(x, , s)", {"x": real(1, 128, 40, 40)}, {"s": fixed([1, 1, 2, 2], "f")}
    ),
    "resize-linear": Work(
        'y = Resize<mode="linear">(x, , , s)',
        {"x": real(1, 21, 64, 64)},
        {"s": fixed([1, 21, 256, 256])},
    ),
    "resize-cubic": Work(
        'y = Resize<mode="cubic">(x, , , s)',
        {"x": real(1, 3, 480, 640)},
        {"s": fixed([1, 3, 224, 224])},
        tolerance=1e-3,
    ),
    "grid-sample": Work(
        "y = GridSample(x, g)", {"x": real(1, 32, 64, 64), "g": between(-1, 1, 1, 64, 64, 2)}
    ),
    "roi-align": Work(
        "y = RoiAlign<output_height=7, output_width=7, sampling_ratio=2, spatial_scale=0.0625>"
        "(x, r, b)",
        {"x": real(1, 64, 50, 50), "r": lambda rng: boxes(100)(rng)[0], "b": fixed([0] * 100)},
    ),
    "pixel-shuffle": Work('y = DepthToSpace<blocksize=2, mode="CRD">(x)', {"x": IMAGE}),
    "pad-reflect": Work(
        'y = Pad<mode="reflect">(x, p)', {"x": IMAGE}, {"p": fixed([0, 0, 3, 3, 0, 0, 3, 3])}
    ),
    "concat-last-axis": Work(
        "y = Concat<axis=-1>(a, b, c)",
        {"a": real(8400, 4), "b": real(8400, 1), "c": real(8400, 80)},
    ),
    "slice-strided": Work(
        "y = Slice(x, s, e, a, t)",
        {"x": real(1, 3, 640, 640)},
        {"s": fixed([1, 1]), "e": fixed([640, 640]), "a": fixed([2, 3]), "t": fixed([2, 2])},
    ),
    "instance-norm": Work(
        "y = InstanceNormalization(x, g, b)", {"x": IMAGE}, {"g": real(64), "b": real(64)}
    ),
    "softmax-channels": Work("y = Softmax<axis=1>(x)", {"x": real(1, 21, 128, 128)}),
    "argmax-channels": Work("y = ArgMax<axis=1>(x)", {"x": real(1, 21, 256, 256)}),
    "argmax-vocabulary": Work("y = ArgMax<axis=-1>(x)", {"x": real(1, 151936)}),
    "top-k-vocabulary": Work("v, y = TopK(x, k)", {"x": real(1, 151936)}, {"k": fixed([50])}),
    "top-k-rows": Work("v, y = TopK(x, k)", {"x": real(1024, 256)}, {"k": fixed([8])}),
    "sort-all": Work("y, i = TopK(x, k)", {"x": real(50000)}, {"k": fixed([50000])}),
    "cumulative-sum": Work("y = CumSum(x, a)", {"x": between(0, 1, 256, 1024)}, {"a": fixed(1)}),
    "nonzero": Work(
        "m = Greater(x, t) y = NonZero(m)", {"x": real(512, 512)}, {"t": fixed(1.5, "f")}
    ),
    "unique": Work("y = Unique(x)", {"x": whole(0, 1000, 20000)}),
    "gather-rows": Work(
        "y = Gather(w, i)", {"i": whole(0, 30000, 8, 128)}, {"w": weight(30000, 128)}
    ),
    "gather-last-axis": Work(
        "y = Gather<axis=1>(x, i)", {"x": real(256, 1024), "i": whole(0, 1024, 512)}
    ),
    "gather-elements": Work(
        "y = GatherElements<axis=1>(x, i)", {"x": real(256, 512), "i": whole(0, 512, 256, 512)}
    ),
    "scatter-rows": Work(
        "y = ScatterND(x, i, u)",
        {"x": real(4096, 128), "i": distinct(4096, 512, 1), "u": real(512, 128)},
    ),
    "scatter-add": Work(
        'y = ScatterElements<axis=0, reduction="add">(x, i, u)',
        {"x": real(2048, 32), "i": whole(0, 2048, 8192, 32), "u": real(8192, 32)},
    ),
    "suppression": Work(
        "y = NonMaxSuppression(b, s, n, o, t)",
        {"b": boxes(8400), "s": between(0, 0.26, 1, 20, 8400)},
        {"n": fixed([100]), "o": fixed([0.5], "f"), "t": fixed([0.25], "f")},
    ),
    "integer-division": Work(
        "q = Div(x, c) r = Mod(x, c) y = Add(q, r)",
        {"x": whole(-9999, 9999, 1024, 1024, dtype="int32")},
        {"c": fixed([7], "int32")},
    ),
    "fourier": Work("y = DFT<onesided=1>(x)", {"x": real(64, 1024, 1)}),
    "spectrogram": Work(
        "y = STFT(x, s, w)", {"x": real(1, 48000, 1)}, {"s": fixed(160), "w": between(0, 1, 512)}
    ),
    "lstm-small": Work(
        "y = LSTM<hidden_size=64>(x, w, r)",
        {"x": real(500, 1, 40)},
        {"w": weight(1, 256, 40), "r": weight(1, 256, 64)},
    ),
    "gru-one-step": Work(
        "y = GRU<hidden_size=128, linear_before_reset=1>(x, w, r, , , h)",
        {"x": real(1, 1, 128), "h": real(1, 1, 128)},
        {"w": weight(1, 384, 128), "r": weight(1, 384, 128)},
    ),
    "loop-1000-steps": Work(LOOP, {"x": real(1, 64)}, {"n": fixed(1000), "w": weight(64, 64)}),
    "conv-1d-dilated": Work(
        "y = Conv<dilations=[3], pads=[9,9]>(x, w)",
        {"x": real(1, 64, 4000)},
        {"w": weight(64, 64, 7)},
    ),
    "conv-3d": Work(
        "y = Conv<pads=[1,1,1,1,1,1]>(x, w)",
        {"x": real(1, 16, 16, 32, 32)},
        {"w": weight(32, 16, 3, 3, 3)},
    ),
    "conv-grouped": Work(
        "y = Conv<pads=[1,1,1,1], group=32>(x, w)",
        {"x": real(1, 128, 56, 56)},
        {"w": weight(128, 4, 3, 3)},
    ),
    "conv-one-channel-out": Work(
        "y = Conv<pads=[2,2,2,2]>(x, w)", {"x": real(1, 32, 128, 128)}, {"w": weight(1, 32, 5, 5)}
    ),
    "tiny-perceptron": Work(
        "a = MatMul(x, w) r = Relu(a) b = MatMul(r, v) y = Softmax(b)",
        {"x": real(1, 16)},
        {"w": weight(16, 32), "v": weight(32, 4)},
        named=True,
    ),
}

RECIPES = recipes(KINDS)
