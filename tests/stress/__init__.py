"""Real servers under load. These tests look at outcomes, and never at how long anything took.

They are short by default. FUZZ_SCALE=100 runs them at full size: 50,000 mixed requests, and
awkward texts as long as the default limits allow.
"""
