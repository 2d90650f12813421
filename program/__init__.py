"""What hardware and host must agree on, and the planner that sizes the hardware."""
