"""Batched operators with fixed shapes: tensors in, tensors out."""
