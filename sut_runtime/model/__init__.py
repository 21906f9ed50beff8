"""Private. The reference model, which trains and is the oracle for every backend; and its cost."""
