"""Helpers of the tests of names."""
