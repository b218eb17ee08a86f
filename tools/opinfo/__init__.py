"""The parts of conformance.py, some of which the other tools share."""
