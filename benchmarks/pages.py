"""Writing a measured table into its marked block in docs/."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGES = [
    ROOT / "docs" / f"{name}.md"
    for name in ("performance", "knob", "cascades", "experiments", "structured-output", "gpu")
]


def rewrite(name: str, table: str) -> None:
    block = re.compile(rf"(<!-- {name} -->\n).*?(<!-- /{name} -->)", re.DOTALL)
    for path in PAGES:
        page, count = block.subn(
            lambda match: f"{match[1]}{table}\n{match[2]}", path.read_text("utf-8")
        )
        if count == 1:
            path.write_text(page, "utf-8")
            return
    raise SystemExit(f"no page has exactly one block called {name}")
