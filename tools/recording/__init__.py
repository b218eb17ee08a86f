"""The parts of record_tests.py."""
