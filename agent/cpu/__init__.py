"""Kernels that speed up plain convolutional torsos on a CPU."""
