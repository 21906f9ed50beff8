"""How examples are grouped into batches."""

from sut_runtime.training.batches import BatchStream
from sut_runtime.training.examples import Example

EXAMPLES = [Example([i] * (1 + i % 20), [i]) for i in range(200)]


def shuffled(rng):
    return rng.sample(EXAMPLES, len(EXAMPLES))


def first_epoch(**options):
    stream = BatchStream(shuffled, 100, seed=1, **options)
    groups = [next(stream)]
    while stream.passes < 1:
        groups.append(next(stream))
    return groups


def test_mixed_batches_hold_every_example_once_and_count_no_padding():
    groups = first_epoch(mix_lengths=True)
    assert sorted(example for group in groups for example in group) == EXAMPLES
    lengths = [[len(example.source) for example in group] for group in groups]
    assert max(map(sum, lengths)) <= 100
    assert sorted(map(sum, lengths))[1] > 100 - 20
    assert sum(max(own) - min(own) > 10 for own in lengths) > len(lengths) / 2


def test_batches_are_of_similar_lengths_by_default():
    lengths = [[len(example.source) for example in group] for group in first_epoch()]
    assert all(max(own) - min(own) <= 3 for own in lengths)


def test_mixed_batches_resume_where_they_stopped():
    resumed = BatchStream(shuffled, 100, seed=1, position=(0, 5), mix_lengths=True)
    assert next(resumed) == first_epoch(mix_lengths=True)[5]
