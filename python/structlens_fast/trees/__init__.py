"""The kernels' Python face: arrays in, arrays out."""
