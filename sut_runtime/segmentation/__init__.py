"""Cuts real text into the clean sentences that a model knows, and puts translations back.

These terms are used throughout. A *flow* is a stretch of running text, such as a paragraph. The
reader cuts it into *clauses*, and a *segment* is a clause as it is worded for the model. Inline
tags become *marks*, which the model never sees. Text that must come back unchanged, such as a URL,
is a *protected span*. One *marker* character takes its place in the clause, and the model reads a
*placeholder* for it.
"""
