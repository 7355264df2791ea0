"""Activation ranges, INT8 graphs, and the error of each precision."""
