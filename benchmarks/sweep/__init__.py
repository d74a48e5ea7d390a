"""Every feature, through both interfaces, from small inputs to large."""
