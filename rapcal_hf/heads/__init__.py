"""Features, the calibration heads, their config and their storage."""
