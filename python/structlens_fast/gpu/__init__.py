"""The kernels for states on a device."""
