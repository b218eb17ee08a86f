"""The parts of mac_check.py."""
