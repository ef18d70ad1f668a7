"""What the pytest plug-in does for a test that is marked `max_peak`."""
