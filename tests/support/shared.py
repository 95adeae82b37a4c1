"""Real catalogues and recorded traffic, kept beside the checkout."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
CATALOGS = SHARED / "catalogs"
RECORDINGS = SHARED / "recordings"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the catalogues and recordings in ../shared")
