"""The two promises that every build makes to the users of earlier releases.

docs/testing.md states them. The tests ask the release's binary what it offers, and compare neither
the defaults of flags nor the wording of messages. An upgrade is tested with traffic flowing, and
with Services in every mode, a Gateway, an Ingress and names in place.
"""
