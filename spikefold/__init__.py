"""From a PyTorch model to a verified spiking FPGA bitstream, with no vendor tools."""
