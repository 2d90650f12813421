"""What the TTFS core costs, in cycles and in area."""
