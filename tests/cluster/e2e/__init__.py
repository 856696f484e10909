"""Kubernetes' own end-to-end tests."""

import pytest

# So that a failed assertion there shows its values too.
pytest.register_assert_rewrite(f"{__name__}.suite")
