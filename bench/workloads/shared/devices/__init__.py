"""Payloads that start or end in a device. Only plan.py can be imported without torch."""
