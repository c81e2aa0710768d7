"""Exchanges between ranks, collective errors and threads."""
