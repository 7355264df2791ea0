"""An HTTP server for the Open Inference Protocol. Needs the `serve` extra."""
