"""The Triton version that the interpreter tests need."""

import pytest


def require_triton_interpreter():
    """Skip the test below Triton 3.9. The interpreter of 3.6 calls `int` on a 1-D array, which NumPy now rejects."""
    pytest.importorskip("triton", minversion="3.9")
