"""Label assignment and losses. Shapes never depend on tensor values, so nothing waits for the device."""
