"""Constrained decoding: a *grammar* says which tokens may come next in a sequence's output.

The host turns that into a *mask*, with a bit for each token, which `emit` applies to one row. So
such a row stops after each token and waits for the host, while its neighbours run on.

A token is *forced* if its mask allows no other. A run of forced tokens enters in one tick, as
proposals that are sure to be kept. Their rows still emit, which gives their log-probabilities.

A mask depends only on the tokens before it. So the text does not depend on how many tokens entered
together, on drafts at threshold 1, or on a pause.
"""
