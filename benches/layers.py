"""The single layers that take most of a network's time."""

from work import Work, real, recipes, weight

LAYERS = {
    "matmul-1024": Work("y = MatMul(a, b)", {"a": real(1024, 1024), "b": real(1024, 1024)}),
    "matmul-odd": Work("y = MatMul(a, b)", {"a": real(197, 771), "b": real(771, 509)}),
    "matvec": Work("y = MatMul(x, w)", {"x": real(1, 2048)}, {"w": weight(2048, 2048)}),
    "dense-gelu": Work(
        "m = MatMul(x, w) s = Add(m, b) y = Gelu(s)",
        {"x": real(128, 384)},
        {"w": weight(384, 1536), "b": weight(1536)},
    ),
    "conv-3x3": Work(
        "c = Conv<pads=[1,1,1,1]>(x, w, b) y = Relu(c)",
        {"x": real(1, 128, 28, 28)},
        {"w": weight(128, 128, 3, 3), "b": weight(128)},
    ),
    "conv-depthwise": Work(
        "y = Conv<pads=[1,1,1,1], group=144>(x, w)",
        {"x": real(1, 144, 56, 56)},
        {"w": weight(144, 1, 3, 3)},
    ),
    "softmax": Work("y = Softmax<axis=-1>(x)", {"x": real(12, 197, 197)}),
    "layer-norm": Work(
        "y = LayerNormalization(x, g, b)",
        {"x": real(512, 768)},
        {"g": weight(768), "b": weight(768)},
    ),
    "transpose": Work("y = Transpose<perm=[0,2,3,1]>(x)", {"x": real(4, 64, 56, 56)}),
    "clip-chain": Work(
        "m = Mul(x, g) s = Add(m, z) lo = Constant<value_float=-1.0>() "
        "hi = Constant<value_float=1.0>() c = Clip(s, lo, hi) t = Sigmoid(c) y = Mul(t, x)",
        {"x": real(1024, 1024), "z": real(1024, 1024)},
        {"g": weight(1024)},
    ),
}

RECIPES = recipes(LAYERS)
