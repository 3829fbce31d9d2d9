"""The Kubernetes adapter: wire formats, and their decoding into the model."""
