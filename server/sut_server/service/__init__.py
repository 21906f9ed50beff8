"""What all requests share: the models, the keys, the queue and the metrics. Start at `service`."""
