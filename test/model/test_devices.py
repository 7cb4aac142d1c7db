"""Device selection."""

import pytest
import torch

from cmin_ros.errors import InputError
from cmin_ros.model.encoder import Encoder


@pytest.mark.parametrize(("device", "message"), [("cuda", "no CUDA GPU"), ("tpu", "auto, cpu or cuda")])
def test_encoder_rejects_unavailable_device(monkeypatch, device, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match=message):
        Encoder(device=device)


@pytest.mark.skipif(torch.__version__ < "2.6", reason="older versions of torch may lack the query")
def test_torch_still_has_private_bfloat16_query():
    """Without it, `supports_bfloat16` would silently select float32 on every CPU."""
    assert isinstance(torch.cpu._is_avx512_bf16_supported(), bool)
