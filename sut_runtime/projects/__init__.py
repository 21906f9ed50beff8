"""Keeps translated files up to date with their sources, without losing what people have edited.

`layout` pairs each source with its output, and `lock` remembers what was written there. A `task`
compares the three, by the rule for `catalogues`, whose texts have keys, or the one for `documents`,
whose texts have only an order. `run` has the missing units translated, and writes the results.
No module here knows a model.
"""
