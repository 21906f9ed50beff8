"""A clock that moves only when the test sets it."""


class Clock:
    now = 0.0

    def __call__(self):
        return self.now
