"""The kernels for states on a device, in torch operations."""
