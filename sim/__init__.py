"""cocotb verification and the virtual board."""
