"""The models that a process serves, without their weights, and which of them a request gets."""
