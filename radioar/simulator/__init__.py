"""A fast ray launcher, fitted to ray-traced maps, that teaches the bundled model."""
