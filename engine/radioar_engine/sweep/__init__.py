"""Runs many scenes into a folder, on this machine or on a Ray cluster."""
