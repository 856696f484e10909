"""Ingress, against a real cluster."""
