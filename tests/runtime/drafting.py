"""Engines with a draft, and sequences that ask for one."""

import copy
import dataclasses
import random

import torch

from sut_runtime.engine.messages import Sampling
from sut_runtime.engine.policy import Policy
from sut_runtime.engine.scheduler import Load
from tests.models import drain, make_engine, random_sequence

PENALISED = Sampling(0.8, seed=3, top_k=9, top_p=0.9, repetition_penalty=1.4, frequency_penalty=0.3)


def near(reference, noise=0.25):
    """A draft that often agrees with the model, and often does not."""
    torch.manual_seed(1)
    draft = copy.deepcopy(reference)
    for parameter in draft.parameters():
        parameter += noise * parameter.std().nan_to_num() * torch.randn_like(parameter)
    return draft


def engine_for(large, backend="native", *, free_rows=8, runs_ahead=False, **options):
    policy = Policy(
        max_batch=options.get("max_batch", 20),
        input_budget=32,
        budget_ticks=1,
        free_rows=free_rows,
        runs_ahead=runs_ahead,
        max_ticks=4 if runs_ahead else 1,
        rows_are_costly=True,
    )
    return make_engine(large, backend, policy=policy, **{"draft": near(large)} | options)


def sequences(large, count, threshold=1.0, longest=30, **fields):
    rng, searches = random.Random(0), [Sampling(), Sampling(1.0, seed=5), PENALISED]
    fields = {"threshold": threshold, "max_steps": None, "drafts": True, "min_tokens": 8} | fields
    made = [
        random_sequence(large.spec, rng, n, longest=longest, **{"search": searches[n % 3]} | fields)
        for n in range(count)
    ]
    return [dataclasses.replace(one, max_tokens=max(one.max_tokens, 8)) for one in made]


def run(engine, batch, together=1):
    """Each sequence's merged update, and how many proposals were made and kept in all."""
    updates = []
    for first in range(0, len(batch), together):
        engine.add(batch[first : first + together])
        while engine.scheduler.busy:
            updates += engine.step()
    assert engine.scheduler.load() == Load(0, 0, 0.0)
    works = [update.draft_work for update in updates if update.draft_work]
    merged = sorted(drain(engine, updates), key=lambda update: update.sequence_id)
    return merged, sum(work.proposed for work in works), sum(len(work.kept) for work in works)


def outputs(updates):
    return [update.output for update in updates]
