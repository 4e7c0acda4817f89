"""Eager PyTorch gives the expected values. These run where it is installed."""

import pytest
import tenon

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def network():
    return nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh()).eval()


@torch.no_grad()
def agrees(compiled, eager, *inputs):
    torch.testing.assert_close(compiled(*inputs), eager(*inputs))


def test_changed_weights_are_noticed():
    model, x = network(), torch.randn(4, 8)
    compiled = torch.compile(model, backend="tenon", options={"threads": 1})
    agrees(compiled, model, x)
    model.load_state_dict(network().state_dict())
    agrees(compiled, model, x)
    model[0].weight.data += 1
    agrees(compiled, model, x)
    model[0].weight.data[2, 5] = 3
    agrees(compiled, model, x)
    model[1].running_mean[3] = 2
    agrees(compiled, model, x)
    other = network()
    agrees(torch.compile(other, backend="tenon", options={"threads": 1}), other, x)


@pytest.mark.parametrize("dynamic", [None, True])
def test_shapes_and_numbers_that_vary(dynamic):
    def function(x, scale, count):
        return x.T.softmax(0) * scale + x.shape[0], x[:count]

    compiled = torch.compile(function, backend="tenon", dynamic=dynamic)
    for rows, scale, count in (3, 0.5, 2), (5, 0.25, 3), (9, 0.25, 3), (1, 0.25, 3):
        agrees(compiled, function, torch.randn(rows, 4), scale, count)


def test_training_is_refused():
    x = torch.randn(4, 8)
    with pytest.raises(tenon.RunError, match="inference"):
        torch.compile(network(), backend="tenon")(x).sum().backward()
    with pytest.raises(tenon.ModelError, match="writes to an input"):
        torch.compile(network().train(), backend="tenon")(x)
    with pytest.raises(tenon.ModelError, match="writes to an input"):
        torch.compile(lambda x: x.add_(1) * 2, backend="tenon")(x)
