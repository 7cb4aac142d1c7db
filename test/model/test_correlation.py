"""FFT cross-correlation."""

import pytest
import torch
import torch.nn.functional as F

from cmin_ros.model.correlation import correlate, spectrum


@pytest.mark.parametrize("view_shape", [(8, 6), (5, 7), (12, 11)])
def test_correlate_matches_direct_convolution(view_shape):
    torch.manual_seed(0)
    views, reference = torch.randn(3, 4, *view_shape), torch.randn(4, 21, 19)
    top, left = (size // 2 for size in view_shape)
    expected = F.conv2d(F.pad(reference, (left, left, top, top)), views)[:, :21, :19]
    torch.testing.assert_close(correlate(views, spectrum(reference, (12, 11))), expected, rtol=1e-4, atol=1e-4)


def test_correlate_rejects_view_larger_than_spectrum():
    with pytest.raises(ValueError, match="does not fit"):
        correlate(torch.zeros(4, 9, 8), spectrum(torch.zeros(4, 20, 20), (8, 8)))
