"""The model folders in data/ that several tests open."""

from pathlib import Path

FORMAT_1 = Path(__file__).parent / "data" / "format-1"
OURO = Path(__file__).parent / "data" / "ouro"
