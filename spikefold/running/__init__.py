"""Running a network on data, on the golden model or on a device: inference and learning."""
