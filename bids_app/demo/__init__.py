"""A simulated cohort, run through both levels."""
