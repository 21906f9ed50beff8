"""Draft and verify: something cheap proposes a few tokens, and the model checks them in one tick.

Each proposal enters the decoder in a row of its own, beside the sequence's last token, and every
row emits as usual. The output keeps the proposals up to the first that the model did not choose,
and then the model's own token. The keys of the rest are simply overwritten later.

At threshold 1 the model chooses just as it would alone, so drafts change only the time. Under 1 a
sequence is *lenient*: `emit` also takes a proposal that is at least `threshold` times as likely as
the likeliest token. Each of its tokens then needs a proposal, so that its text depends neither on
how many are made at once nor on the load.
"""
