"""A program that tries to compile grammars: one JSON string a line in, and a complaint or "" out.

It is run by its path, so that it imports only llguidance, and it ends when its input does.
"""

import json
import re
import resource
import signal
import sys
import threading

from llguidance import LLMatcher, LLParserLimits, LLTokenizer

# This is far less than other threads have, so a grammar that fits here is safe in those.
_STACK_BYTES = 1 << 20
_MEMORY_BYTES = 1 << 30
_SPECIAL_TOKEN = re.compile(r"<\[\d+\]>")


def _serve(seconds: float) -> None:
    tokenizer, limits = LLTokenizer("byte"), LLParserLimits(verbose_errors=False)
    for line in sys.stdin:
        lark = _SPECIAL_TOKEN.sub("<[256]>", json.loads(line))  # one that this tokenizer has
        signal.setitimer(signal.ITIMER_PROF, seconds)  # When it runs out, the process ends.
        matcher = LLMatcher(tokenizer, lark, log_level=0, limits=limits)
        matcher.compute_bitmask()
        complaint = matcher.get_error() or "".join(matcher.get_grammar_warnings()[:1])
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(complaint), flush=True)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    threading.stack_size(_STACK_BYTES)
    threading.Thread(target=_serve, args=[float(sys.argv[1])]).start()
