from prometheus_client import CollectorRegistry, Histogram

from sut_server.service.bulk_histogram import BulkHistogram


def test_it_gives_the_samples_of_the_librarys_histogram():
    bounds, batches = (1, 2, 8), [("a", [1, 2, 2, 40]), ("b", []), ("a", [0, 3, 8, 2])]
    ours = BulkHistogram("steps", "text", bounds, ["model"])
    theirs = Histogram("steps", "text", ["model"], registry=CollectorRegistry(), buckets=bounds)
    for model, values in batches:
        ours.observe_all((model,), values)
        child = theirs.labels(model)
        for value in values:
            child.observe(value)
    (got,), (wanted,) = ours.collect(), theirs.collect()
    assert got.samples == [sample for sample in wanted.samples if sample.name != "steps_created"]
