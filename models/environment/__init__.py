"""Devices, precision, memory, and the switches that keep libraries offline."""
