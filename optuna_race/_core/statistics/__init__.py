"""Tests and intervals on arrays of costs."""
