"""Merges a catalogue into an earlier translation of it, so that nobody's work is lost.

The earlier translation is called the *existing* catalogue. The result is always that file, with
what it lacks added to it. What cannot be merged safely raises a FormatError.
"""

from sut_runtime.formats.merging import json, po, xliff

# Each takes the texts of the source and of the existing catalogue, which must both be valid.
MERGERS = {"po": po.merge, "xliff": xliff.merge, "json": json.merge}
