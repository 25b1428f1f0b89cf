"""Runs compiled Triton kernels on the emulator, with CPU tensors that claim to be on a GPU."""
