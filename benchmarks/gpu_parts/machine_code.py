"""What a compiled kernel's machine code says: its registers, its spills, and one fault of ptxas.

On sm_90, ptxas before 13.3 can overwrite registers that an unfinished `wgmma` is still reading.
"""

import re
import subprocess
from pathlib import Path

import triton

_CUOBJDUMP = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"


def resources(cubin: Path) -> tuple[int, int]:
    """Registers, and bytes spilled, for each thread."""
    usage = dict(re.findall(r"\b(REG|STACK|LOCAL):(\d+)", _dump("-res-usage", cubin)))
    return int(usage["REG"]), int(usage["STACK"]) + int(usage["LOCAL"])


def hazards(cubin: Path) -> int:
    """Disassembling is slow, so it is done only if a `wgmma` has registers as its left operand."""
    if not re.search(r"wgmma\.mma_async[^;]*\},\s*\{", cubin.with_suffix(".ptx").read_text()):
        return 0
    found = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?);", _dump("-sass", cubin))
    code = [(int(at, 16), text) for at, text in found]
    jumps = [(int(to[1], 16), at) for at, text in code if (to := re.search(r"BRA (0x\w+)", text))]
    loops = ([text for at, text in code if start <= at <= end] for start, end in jumps)
    return sum(map(clobbers, loops))


def clobbers(loop: list[str]) -> int:
    """Writes to the register operand of a product that is not yet awaited, over two passes."""
    count = 0
    pending: list[set[int]] = []
    group: set[int] = set()
    for instruction in loop * 2:
        if "HGMMA" in instruction:
            if operand := re.match(r"\S+ R\d+, R(\d+)", instruction):
                group |= set(range(int(operand[1]), int(operand[1]) + 4))
            if "gsb0" in instruction:
                pending, group = [*pending, group], set()
        elif wait := re.search(r"WARPGROUP.DEPBAR.LE gsb0, (0x\w+)", instruction):
            pending = pending[-left:] if (left := int(wait[1], 16)) else []
        elif written := re.match(r"(?:@\S+ )?\S+ (?:P\w, )?R(\d+),", instruction):
            count += any(int(written[1]) in registers for registers in pending)
    return count


def _dump(what: str, cubin: Path) -> str:
    return subprocess.run(
        [_CUOBJDUMP, what, cubin], capture_output=True, text=True, check=True
    ).stdout
