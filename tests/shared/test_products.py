"""The faster product gives torch's own results, in layers and their gradients."""

import pytest
import torch

from shared.products import product, speed_up_products


@pytest.mark.parametrize("sizes", [(3, 5, 7), (0, 4, 4), (300, 129, 257), (1, 3000, 3000), (4100, 2100, 1)])
@pytest.mark.parametrize("layout", ["rows", "columns", "every_other", "repeated"])
def test_a_product_equals_that_in_float64(sizes, layout):
    stream = torch.Generator().manual_seed(0)

    def matrix(rows, columns):
        if layout == "columns":
            return torch.randn(columns, rows, generator=stream).T
        if layout == "every_other":
            return torch.randn(2 * rows, 2 * columns, generator=stream)[::2, 1::2]
        if layout == "repeated":  # as the gradient of a sum is
            return torch.randn(1, columns, generator=stream).expand(rows, columns)
        return torch.randn(rows, columns, generator=stream)

    left, right = matrix(*sizes[:2]), matrix(*sizes[1:])
    expected = left.double().numpy() @ right.double().numpy()
    torch.testing.assert_close(product(left, right), torch.from_numpy(expected).float(), rtol=1e-4, atol=1e-3)


def test_a_layer_and_its_gradients_stay_the_same():
    speed_up_products()
    torch.manual_seed(0)
    inputs, weight, outer = torch.randn(4, 200, 96), torch.randn(192, 96), torch.randn(4, 200, 192)
    results = []
    for dtype in (torch.float32, torch.float64):
        leaves = [each.to(dtype).requires_grad_() for each in (inputs.clone(), weight.clone())]
        output = torch.nn.functional.linear(*leaves)
        results.append([each.float() for each in (output, *torch.autograd.grad(output, leaves, outer.to(dtype)))])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-3)


def test_shapes_that_do_not_fit_are_refused():
    with pytest.raises(RuntimeError):
        product(torch.ones(300, 300), torch.ones(301, 300))
