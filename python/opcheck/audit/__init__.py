"""Finds the reference behind a test's comparison, from a tape of its ops. checker/audit judges."""
