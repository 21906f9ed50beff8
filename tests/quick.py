"""Which tests `-m quick` runs: some of every layer, with few processes to start."""

import inspect

from hypothesis import is_hypothesis_test

QUICK_PATHS = (
    "tests/documents/",
    "tests/formats/",
    "tests/kernels/",
    "tests/runtime/",
    "tests/projects/test_catalogues.py",
    "tests/projects/test_documents.py",
    "tests/cascades/test_passages.py",
    "tests/chat/test_shared_cache.py",
    "tests/server/test_config.py",
    "tests/server/test_libretranslate.py",
    "tests/server/test_openai.py",
    "tests/server/test_routes.py",
    "tests/test_layout.py",
    "tests/test_stored_formats.py",
)
COSTLY_PATHS = (
    "tests/documents/test_injection.py",
    "tests/formats/test_costs.py",
    "tests/kernels/test_conformance.py",
    "tests/runtime/test_calibration.py",
    "tests/runtime/test_self_check.py",
)


def is_quick(item):
    """Triton's interpreter and generated examples take most of those paths' time."""
    return (
        item.nodeid.startswith(QUICK_PATHS)
        and not item.nodeid.startswith(COSTLY_PATHS)
        and "triton" not in item.nodeid
        and not item.get_closest_marker("slow")
        and not _generates_examples(item.function)
    )


def _generates_examples(function):
    names = inspect.unwrap(function).__code__.co_names
    return is_hypothesis_test(function) or "given" in names or "FUZZ_SCALE" in names
